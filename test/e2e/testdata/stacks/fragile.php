<?php
// Dies of a fatal error on one message, and accepts all others.

declare(strict_types=1);

if (file_get_contents('php://input') === 'poison') {
    no_such_function();
}
