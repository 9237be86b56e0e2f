<?php
// A handler for php-fpm, with no web server and no library. It needs pdo_sqlite. Reach it with:
//
//   handler: {url: "http://localhost:9000/", protocol: fastcgi, script: /path/to/handler.php}
//
// Behind a web server, turn display_errors off. PHP warns of a body above post_max_size before any script
// runs, and a displayed warning sends a 200. The supervisor then cannot know the status, and dead-letters the message.
//
//   nginx: fastcgi_param PHP_VALUE "display_errors=0";
//   php -d display_errors=0 -S localhost:3000 handler.php
//
// SEEN_DATABASE names the file for the ids. With WEBHOOK_SECRET set, it verifies signatures.
// php-fpm hides its environment, so set both in the pool: env[WEBHOOK_SECRET] = $WEBHOOK_SECRET

declare(strict_types=1);

const TOLERANCE_SECONDS = 300;

function isSigned(string $secret, array $headers, string $body): bool
{
    $timestamp = $headers['webhook-timestamp'] ?? '';
    if (abs(time() - (int) $timestamp) > TOLERANCE_SECONDS) {
        return false;
    }
    $key = base64_decode(preg_replace('/^whsec_/', '', $secret));
    $signed = ($headers['webhook-id'] ?? '') . ".$timestamp.$body";
    $expected = 'v1,' . base64_encode(hash_hmac('sha256', $signed, $key, true));
    // There is one signature for each secret while they are rotated.
    foreach (explode(' ', $headers['webhook-signature'] ?? '') as $signature) {
        if (hash_equals($expected, $signature)) {
            return true;
        }
    }
    return false;
}

// This goes to php-fpm's log, with catch_workers_output. error_log() goes to the supervisor's.
function say(string $line): void
{
    file_put_contents('php://stderr', "$line\n");
}

// Your work goes here. A JsonException stands for a message that can never succeed.
function process(array $headers, string $body): void
{
    $isJson = str_starts_with($headers['content-type'] ?? '', 'application/json');
    $message = $isJson ? json_decode($body, flags: JSON_THROW_ON_ERROR) : $body;
    say(sprintf('processed %s: %.200s', $headers['x-amqp-queue'] ?? '', json_encode($message, JSON_INVALID_UTF8_SUBSTITUTE)));
}

// Workers share no memory, so the ids are in a database. A real handler does its work in the same transaction.
function processOnce(string $id, array $headers, string $body): void
{
    $database = new PDO('sqlite:' . (getenv('SEEN_DATABASE') ?: sys_get_temp_dir() . '/seen.sqlite'));
    $database->exec('CREATE TABLE IF NOT EXISTS seen (id TEXT PRIMARY KEY)');
    $database->beginTransaction(); // rolled back if anything below fails, so that the next attempt is no duplicate
    $insert = $database->prepare('INSERT OR IGNORE INTO seen VALUES (?)');
    $insert->execute([$id]);
    if ($insert->rowCount() === 1) {
        process($headers, $body);
        $database->exec('DELETE FROM seen WHERE rowid <= (SELECT max(rowid) FROM seen) - 100000');
    } else {
        say("ignored the duplicate $id");
    }
    $database->commit();
}

function handle(array $headers, string $body): int
{
    $secret = getenv('WEBHOOK_SECRET');
    if ($secret && !isSigned($secret, $headers, $body)) {
        return 401; // hold: a wrong secret is our fault, and costs no message anything
    }
    $id = $headers['webhook-id'] ?? $headers['idempotency-key'] ?? null;
    try {
        $id === null ? process($headers, $body) : processOnce($id, $headers, $body);
    } catch (JsonException) {
        return 422; // dead: another attempt would not help
    } catch (Throwable $error) {
        error_log("failed: $error");
        return 500; // retry after a delay
    }
    return 200;
}

// The first output sends the status, so none may leave before it is known. Until then, the script has failed.
ini_set('display_errors', '0');
ini_set('log_errors', '1');
ob_start();
http_response_code(500);
http_response_code(handle(array_change_key_case(getallheaders()), file_get_contents('php://input')));
