package stored

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// MemorySize is about what a decoded table takes in memory.
func MemorySize(table amqp.Table) int { return FromTable(table).MemorySize() }

// FromTable gives a table's values the types of package message. A table of plain values, as most
// are, is shared and not copied.
func FromTable(table amqp.Table) message.Headers {
	if isPlain(table) {
		return message.Headers(table)
	}
	headers := make(message.Headers, len(table))
	for name, value := range table {
		headers[name] = fromField(value)
	}
	return headers
}

func isPlain(table amqp.Table) bool {
	for _, value := range table {
		switch value.(type) {
		case amqp.Table, amqp.Decimal, []any:
			return false
		}
	}
	return true
}

func fromField(value any) any {
	switch value := value.(type) {
	case amqp.Table:
		return FromTable(value)
	case amqp.Decimal:
		return message.Decimal(value)
	case []any:
		return convertItems(value, fromField)
	default:
		return value
	}
}

// toField undoes fromField.
func toField(value any) any {
	switch value := value.(type) {
	case message.Headers:
		table := make(amqp.Table, len(value))
		for name, item := range value {
			table[name] = toField(item)
		}
		return table
	case message.Decimal:
		return amqp.Decimal(value)
	case []any:
		return convertItems(value, toField)
	default:
		return value
	}
}

func convertItems(items []any, convert func(any) any) []any {
	converted := make([]any, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
