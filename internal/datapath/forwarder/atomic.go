package forwarder

import (
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// maxFinishingRounds is more than a packet can recirculate. It is reached only if the workers gave up waiting.
const maxFinishingRounds = 64

// deferredCommand stands for the next so many words of commands.deferredWords.
type deferredCommand struct {
	kind  datapath.Kind
	words int

	added, removed datapath.FlowID
}

// reserveDeferred is reserve for a command that is kept out of the ring for now.
func (c *commands) reserveDeferred(kind datapath.Kind, words int) []uint64 {
	at := len(c.deferredWords)
	c.deferred, c.deferredWords = append(c.deferred, deferredCommand{kind: kind, words: words}), append(c.deferredWords, make([]uint64, words)...)
	return c.deferredWords[at:]
}

func (c *commands) sendDeferred() {
	words := c.deferredWords
	for _, command := range c.deferred {
		words = words[copy(c.reserve(command.kind, command.words), words):]
		c.enter(command.added, command.removed)
	}
	c.deferred, c.deferredWords = nil, nil
}

// Atomically works the change out first, so that the workers pause only while they apply it.
func (f *flows) Atomically(change func() (pause bool), h datapath.Handler) {
	f.deferring = true
	pause := change()
	if f.deferring = false; !pause {
		f.sendDeferred()
		return
	}
	f.reserve(datapath.KindPause, 0)
	anyParked := f.finishRecirculated(h)
	f.sendDeferred()
	if anyParked {
		f.reserve(datapath.KindResend, 0)
	}
	f.reserve(datapath.KindProceed, 0)
	f.flush()
}

// finishRecirculated has h answer for the parked packets that have recirculated,
// until none is left. It discards every other miss, and reports whether there was any.
func (f *flows) finishRecirculated(h datapath.Handler) (anyParked bool) {
	// A miss that waits may be of a packet that has left since, so the workers are asked afresh.
	sieve := missSieve{Handler: h}
	f.sync()
	if f.Poll(&sieve, math.MaxInt); sieve.seen == 0 {
		return false
	}
	f.reserve(datapath.KindResend, 0)
	for range maxFinishingRounds {
		sieve = missSieve{Handler: h, open: true}
		f.sync()
		if f.Poll(&sieve, math.MaxInt); sieve.passed == 0 {
			break
		}
	}
	return true
}

// missSieve counts misses, and if open lets those of recirculated packets pass.
type missSieve struct {
	datapath.Handler
	open         bool
	seen, passed int
}

func (s *missSieve) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	if s.seen++; s.open && key.RecircID.Get() != 0 {
		s.passed++
		s.Handler.Miss(ticket, key, length)
	}
}
