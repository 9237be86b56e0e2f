<?php
// Reads the body, and accepts it only if it is whole.

declare(strict_types=1);

http_response_code(strlen(file_get_contents('php://input')) === (int) getenv('BODY_BYTES') ? 200 : 422);
