<?php
// An ordinary front controller, which knows nothing of AMQP. It notes what it is given in the file CALLS.

declare(strict_types=1);

$path = parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH);
if (!in_array($path, ['/tasks/shop.charge', '/tasks/shop.ship', '/events/order.created', '/events/order.paid'], true)) {
    http_response_code(404);
    exit;
}
// Like the frameworks, it parses only what is labelled as JSON.
$isJson = $_SERVER['CONTENT_TYPE'] === 'application/json';
$body = $isJson ? json_decode(file_get_contents('php://input'), flags: JSON_THROW_ON_ERROR) : null;
$call = ['path' => $path, 'id' => $_SERVER['HTTP_IDEMPOTENCY_KEY'] ?? null, 'body' => $body];
file_put_contents(getenv('CALLS'), json_encode($call) . "\n", FILE_APPEND | LOCK_EX);
http_response_code(204);
