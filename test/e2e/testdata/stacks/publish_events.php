<?php
// Sends events with the labels that are met in practice: publish_events.php HOST PORT EXCHANGE

declare(strict_types=1);

require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

[, $host, $port, $exchange] = $argv;
$json = fn (int $order): string => json_encode(['order' => $order, 'note' => 'café'], JSON_UNESCAPED_UNICODE);
$typed = ['content_type' => 'application/json'];

$connection = new AMQPStreamConnection($host, (int) $port, 'guest', 'guest');
$channel = $connection->channel();
$channel->confirm_select();
$channel->basic_publish(new AMQPMessage($json(0), $typed), $exchange, 'order.misplaced');
$channel->basic_publish(new AMQPMessage($json(1)), $exchange, 'order.created');
$channel->basic_publish(new AMQPMessage($json(2), $typed + ['content_encoding' => 'UTF-8']), $exchange, 'order.created');
$channel->basic_publish(new AMQPMessage(gzencode($json(3)), $typed + ['content_encoding' => 'gzip:UTF-8']), $exchange, 'order.paid');
$channel->wait_for_pending_acks();
$connection->close();
