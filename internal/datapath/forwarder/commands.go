package forwarder

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// commands writes the ring that all workers read. What is sent to a dead
// forwarder is discarded: its successor starts afresh.
type commands struct {
	session     *session
	writer      datapath.Writer
	reached     uint64 // every worker has read this far, at least
	serial      uint32 // of the newest megaflow
	beforeFlush func() // may be nil
}

func newCommands(s *session, beforeFlush func()) commands {
	c := commands{session: s, beforeFlush: beforeFlush, writer: datapath.NewWriter(s.memory.Commands[:], &s.memory.CommandHead)}
	s.memory.CommitCommands()
	// Serials must go on growing, or the workers would credit new megaflows with old counts.
	c.serial = uint32(s.memory.Serial.Load())
	c.look()
	return c
}

// look updates reached. It reads the kernel-port worker's position first,
// because a worker that starts meanwhile begins from there.
func (c *commands) look() {
	memory := c.session.memory
	c.reached = memory.Workers[datapath.KernelWorker].CommandTail.Load()
	workers := memory.UsedWorkers()
	for i := range workers {
		if workers[i].Running.Load() != 0 {
			c.reached = min(c.reached, workers[i].CommandTail.Load())
		}
	}
}

// reserve returns room for a command of that many words, waiting for the workers if the ring is full.
func (c *commands) reserve(kind datapath.Kind, words int) []uint64 {
	for looked := false; ; looked = true {
		if message := c.writer.Reserve(kind, words, c.reached); message != nil {
			return message
		}
		if c.session.hasEnded() {
			return make([]uint64, words)
		}
		if looked {
			c.sync()
		}
		c.look()
	}
}

// enter notes in the catalog that the last command adds one megaflow and removes another. Either may be zero.
func (c *commands) enter(added, removed datapath.FlowID) {
	entries := &c.session.memory.Catalog.Entries
	if added != 0 {
		entries[added].Begin(c.writer.Position())
	}
	if removed != 0 {
		entries[removed].End(c.writer.Position())
	}
}

func send[T any](c *commands, kind datapath.Kind, command T) {
	slot, _ := datapath.Split[T](c.reserve(kind, datapath.WordsOf[T](1)))
	*slot = command
}

func (c *commands) flush() {
	if c.beforeFlush != nil {
		c.beforeFlush()
	}
	c.session.memory.Serial.Store(uint64(c.serial))
	if c.writer.Publish() {
		c.session.memory.KernelBell.Ring()
	}
}

func (c *commands) sync() {
	c.flush()
	if c.reached == c.writer.Position() {
		return
	}
	const checkEvery = 50 // milliseconds between looks at whether the forwarder lives
	bell := c.session.memory.SyncBell
	defer bell.Disarm()
	for deadline := time.Now().Add(patience); !c.session.hasEnded(); {
		bell.Arm()
		if c.look(); c.reached == c.writer.Position() {
			return
		}
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(bell.FD), Events: unix.POLLIN}}, checkEvery); n > 0 {
			bell.Drain()
		} else if time.Now().After(deadline) {
			c.session.kill("a worker read no command for " + patience.String())
		}
	}
}
