package health

// KeyState is where one key of fair_by stands.
type KeyState string

// The states of a key.
const (
	KeyOK       KeyState = "ok"
	KeyFlooding KeyState = "flooding" // some of its messages are set aside
	KeySlowed   KeyState = "slowed"   // its messages fail, so it gets a smaller share
	KeyHeld     KeyState = "held"     // they are all refused, so it gets only probes
	KeyPaused   KeyState = "paused"   // by an operator
)

// Key is one key of fair_by, as one process sees it.
type Key struct {
	Key               string   `json:"key"` // comes from a message
	State             KeyState `json:"state"`
	Reason            string   `json:"reason,omitempty"` // its latest failure while it is slowed or held, or that of its pause
	AcceptedPerSecond float64  `json:"accepted_per_second"`
	FailedPerSecond   float64  `json:"failed_per_second"`
	InFlight          int      `json:"in_flight"`
	Waiting           int      `json:"waiting"`   // in this process
	SetAside          int      `json:"set_aside"` // by this process
	Pause             *Pause   `json:"pause"`
}

// KeysReport is what /api/v1/queues/NAME/keys serves.
type KeysReport struct {
	FairBy   string `json:"fair_by"`
	SetAside *int   `json:"set_aside"` // of all keys and replicas, by the broker's count; nil until that is known
	Keys     []Key  `json:"keys"`
}
