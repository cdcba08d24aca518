package datapath

import (
	"errors"
	"unsafe"
)

var errMisplacedStandby = errors.New("a standby must be the last action")

// Standby may end the actions of a megaflow. It does nothing to a packet: it tells what
// the megaflow does instead of all its other actions, if links change while control
// is away. Workers choose when they hear LinkNews, so no packet pays for the choice.
type Standby struct {
	// The first way whose premises all hold is taken.
	Ways []Way
	// The packets are dropped unless all these links are open.
	Open []LinkID
	// Shared says that the megaflow suits the packets of any port that stands in for its own.
	Shared bool
}

// Way is a whole list of actions, for some state of the links.
type Way struct {
	When    []Premise
	Actions []Action
}

// Premise says that a link is live, or that it is not.
type Premise struct {
	Link LinkID
	Live bool
	// Believed is what holds unless there is news.
	Believed bool
	_        [2]byte
}

// A compiled Standby lies behind its program's last op: a standbyHead and the open
// links, and then for each way a wayHead, its premises and its program.
type (
	standbyHead struct {
		words, ways, open uint32
		shared            bool
		_                 [3]byte
	}
	wayHead struct{ words, premises uint32 }
)

// compile refuses a Standby that is not last. Compile takes care of one that is.
func (Standby) compile(c *compiler) { c.err = errMisplacedStandby }

// splitStandby returns the actions that run, and any that stands by.
func splitStandby(actions []Action) (run []Action, standby Standby, found bool) {
	if last := len(actions) - 1; last >= 0 {
		if standby, found = actions[last].(Standby); found {
			return actions[:last], standby, true
		}
	}
	return actions, standby, false
}

// appendStandby adds to a whole program. It leaves out the ways that cannot be compiled, or do not fit.
func (c *Compiler) appendStandby(s Standby) {
	if c.ways == nil {
		c.ways = new(Compiler)
	}
	at, head := len(c.code), standbyHead{open: uint32(len(s.Open)), shared: s.Shared}
	c.code = appendSlice(appendWords(c.code, &head), s.Open)
	add := func(way Way) {
		if program, err := c.ways.Compile(way.Actions); err == nil && (head.ways == 0 || (len(c.code)+len(program))*8 <= MaxProgramBytes) {
			words := WordsOf[wayHead](1) + WordsOf[Premise](len(way.When)) + len(program)
			c.code = append(appendSlice(appendWords(c.code, &wayHead{uint32(words), uint32(len(way.When))}), way.When), program...)
			head.ways++
		}
	}
	if len(s.Open) > 0 {
		add(Way{}) // which drops
	}
	for _, way := range s.Ways {
		add(way)
	}
	head.words = uint32(len(c.code) - at)
	*(*standbyHead)(unsafe.Pointer(&c.code[at])) = head
	ProgramOf(c.code).standsBy = true
}

func appendSlice[T any](code []uint64, items []T) []uint64 {
	at := len(code)
	code = append(code, make([]uint64, WordsOf[T](len(items)))...)
	copy(SliceOf[T](code[at:], len(items)), items)
	return code
}

func (p *Program) standbyHead() *standbyHead {
	return (*standbyHead)(unsafe.Add(unsafe.Pointer(p), 8*p.ownWords()))
}

// Words returns the length of a program, with all that lies behind it.
func (p *Program) Words() int {
	if p.standsBy {
		return p.ownWords() + int(p.standbyHead().words)
	}
	return p.ownWords()
}

// Shared reports whether the program has a Standby that says so.
func (p *Program) Shared() bool { return p.standsBy && p.standbyHead().shared }

// Choose returns the program that stands for another, given news that may be nil.
func (s *Shared) Choose(ref ProgramRef, news *LinkNews) ProgramRef {
	if news == nil {
		return ref
	}
	return ref + ProgramRef(choose(s.Programs[ref:], news))
}

// choose returns where the chosen program lies in a compiled one.
func choose(code []uint64, news *LinkNews) int {
	if !ProgramOf(code).standsBy {
		return 0
	}
	at := ProgramOf(code).ownWords()
	head, rest := Split[standbyHead](code[at:])
	at += WordsOf[standbyHead](1) + WordsOf[LinkID](int(head.open))
	blocked := false
	for _, link := range SliceOf[LinkID](rest, int(head.open)) {
		state, told := news.States[link]
		blocked = blocked || told && state&LinkOpen == 0
	}
	for n := range head.ways {
		way, rest := Split[wayHead](code[at:])
		premises := SliceOf[Premise](rest, int(way.premises))
		if blocked || (n > 0 || head.open == 0) && news.bearsOut(premises) {
			return at + WordsOf[wayHead](1) + WordsOf[Premise](len(premises))
		}
		at += int(way.words)
	}
	return 0
}

func (n *LinkNews) bearsOut(premises []Premise) bool {
	for _, p := range premises {
		live := p.Believed
		if state, told := n.States[p.Link]; told {
			live = state&LinkLive != 0
		}
		if live != p.Live {
			return false
		}
	}
	return true
}
