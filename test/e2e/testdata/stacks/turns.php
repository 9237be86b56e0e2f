<?php
// Notes the queue of each request in the file TURNS. Until that exists, it keeps its worker busy.

declare(strict_types=1);

while (!file_exists(getenv('TURNS'))) {
    usleep(2000);
}
usleep(2000); // so that the pool is the bottleneck
file_put_contents(getenv('TURNS'), $_SERVER['HTTP_X_AMQP_QUEUE'] . "\n", FILE_APPEND | LOCK_EX);
