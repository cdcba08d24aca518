package datapath

// Discipline names what a port does to the frames of its queues. The values are those of QoS.type.
type Discipline string

// The disciplines. The zero value is none: frames leave as they come.
const (
	Shaping Discipline = "linux-htb"
	Marking Discipline = "trtcm-policer"
)

// QueueID names an egress queue. Queue zero takes the frames of any queue that a port lacks.
type QueueID uint16

// MaxQueueID is the highest QueueID. It leaves the kernel's class numbers above it for other uses.
const MaxQueueID = 0xf000 - 1

// Queueing describes a port's egress queues.
type Queueing struct {
	Discipline Discipline
	Port       Rates         // of all queues together
	Queues     []QueueConfig // in the order of their IDs, from zero
}

// QueueConfig describes one queue.
type QueueConfig struct {
	ID QueueID
	Rates
	// Priority orders the queues that want more than their assured rates, the lowest first.
	Priority uint32
}

// Rates are in bytes per second, and bursts in bytes.
type Rates struct {
	// Assured is what a queue always gets.
	Assured, Burst uint64
	// Limit is the most that a shaped queue or port sends; zero is none.
	Limit uint64
	// Excess is what a marker lets pass beyond Assured.
	Excess, ExcessBurst uint64
}

// QueueCounters count what a queue has done since it was first configured.
type QueueCounters struct {
	ID      QueueID
	Sent    Counters
	Dropped uint64
}

// SetQueue chooses the egress queue for the outputs that follow.
type SetQueue struct{ Queue QueueID }

func (a SetQueue) compile(c *compiler) { emit(c, OpSetQueue, a) }
