<?php
// Publishes with a new connection for each message, as a web request has to, and prints how many were confirmed.
// publisher.php SECONDS BYTES amqp HOST PORT EXCHANGE KEY, or publisher.php SECONDS BYTES http URL TOKEN

declare(strict_types=1);

require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

function overAmqp(string $body, string $host, string $port, string $exchange, string $key): void
{
    $connection = new AMQPStreamConnection($host, (int) $port, 'guest', 'guest');
    $channel = $connection->channel();
    $channel->confirm_select();
    $channel->basic_publish(new AMQPMessage($body, ['content_type' => 'application/json', 'delivery_mode' => 2]), $exchange, $key, true);
    $channel->wait_for_pending_acks_returns();
    $connection->close();
}

function overHttp(string $body, string $url, string $token): void
{
    $request = ['method' => 'POST', 'header' => ["Authorization: Bearer $token", 'Content-Type: application/json'], 'content' => $body];
    if (file_get_contents($url, false, stream_context_create(['http' => $request])) === false) {
        exit(1);
    }
}

$body = str_repeat('x', (int) $argv[2]);
$publish = $argv[3] === 'amqp' ? overAmqp(...) : overHttp(...);
$began = microtime(true);
for ($count = 0; microtime(true) - $began < (float) $argv[1]; $count++) {
    $publish($body, ...array_slice($argv, 4));
}
echo $count, ' ', microtime(true) - $began;
