package session

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Config holds a bridge's settings that concern its controllers. The zero value of each field is its default.
type Config struct {
	// Protocols lists the allowed versions as "OpenFlow10" to "OpenFlow15"; empty allows all.
	Protocols []string
	// Secure is fail_mode=secure. Otherwise the bridge is a learning switch while it has no controller.
	Secure bool
	// NoDefaultFlow leaves emptied tables empty, though the bridge would be a learning switch.
	NoDefaultFlow bool
	Controllers   []ControllerConfig
	// BundleIdleTimeout is how long an unfinished bundle may sit unused.
	BundleIdleTimeout time.Duration
}

// ControllerType says whether a controller's absence triggers the fail mode.
type ControllerType uint8

const (
	// ByTarget makes an active target primary and a passive one a service controller.
	ByTarget ControllerType = iota
	Primary
	Service
)

// ControllerConfig holds the settings of one controller.
type ControllerConfig struct {
	// Target is "tcp:HOST:PORT", "pssl:PORT", "unix:PATH" and so on.
	Target string
	Type   ControllerType
	// TLS is needed by ssl and pssl targets.
	TLS        *stream.TLS
	MaxBackoff time.Duration
	// InactivityProbe is the silence after which an echo request is sent; negative never sends one.
	InactivityProbe time.Duration
	// BarrierTransactions stages the controller's changes until its next barrier.
	BarrierTransactions bool
	// NoAsync starts each connection with all asynchronous messages off.
	NoAsync bool
	// RateLimit caps packet-ins a second, and BurstLimit those that wait for their turn.
	RateLimit, BurstLimit int
	// QueueSize caps the packet-ins that wait for the controller to read them.
	QueueSize int
	DSCP      uint8
}

// ControllerStatus holds the status columns of a Controller row.
type ControllerStatus struct {
	Connected bool
	// Role is "other", "master" or "slave".
	Role   string
	Status map[string]string
}
