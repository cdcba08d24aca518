// Package stp runs the spanning tree of one bridge: RSTP as IEEE 802.1D-2004 has it in
// clause 17, and STP as that clause's way of living with older bridges. Variables
// have the standard's names.
//
// A Bridge is driven only by the times and frames that it is given, takes no locks,
// and allocates only when it is configured. After any other call, call Run and then Transmit.
package stp

import (
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// migrateTime is how many seconds a port keeps to a protocol, and listens before it counts as an edge.
const migrateTime = 3

// Config holds a bridge's settings.
type Config struct {
	ID    BridgeID
	Times Times
	// Rapid is RSTP. Compatible makes that speak and wait as STP does.
	Rapid, Compatible bool
	// HoldCount bounds the BPDUs that a port sends in a second.
	HoldCount int
}

// Bridge is one bridge of a tree.
type Bridge struct {
	config   Config
	ports    []*Port
	numbered map[uint16]*Port
	now      time.Time
	nextTick time.Time

	reselect  bool
	root      Vector // as the root port has it, with that port's cost added
	rootPort  *Port
	rootTimes Times
	out       [frameLen]byte
}

// New returns a bridge with no ports.
func New(config Config, now time.Time) *Bridge {
	b := &Bridge{config: config, numbered: map[uint16]*Port{}, now: now, nextTick: now.Add(time.Second)}
	b.selectRoles()
	return b
}

// Configure changes the settings.
func (b *Bridge) Configure(config Config) {
	if config == b.config {
		return
	}
	wasRapid := b.rapid()
	b.config, b.reselect = config, true
	for _, p := range b.ports {
		if b.rapid() != wasRapid {
			p.checkProtocol()
		}
	}
}

func (b *Bridge) rapid() bool { return b.config.Rapid && !b.config.Compatible }

// PortConfig holds a port's settings.
type PortConfig struct {
	// Number is taken if it is free, and else the lowest that is.
	Number   uint16
	Priority uint8
	Cost     uint32
	// Edge says that no bridge is behind the port, and AutoEdge lets silence say so.
	Edge, AutoEdge bool
	// Shared says that the link may have more than two ends.
	Shared   bool
	Disabled bool
	// Recheck, when it is set, tries RSTP again on a port that has fallen back to STP.
	Recheck bool
}

// Role is what a port is for.
type Role uint8

// The roles.
const (
	Disabled Role = iota
	Root
	Designated
	Alternate
	Backup
)

// origin says where a port's vector comes from.
type origin uint8

const (
	infoDisabled origin = iota
	infoAged
	infoMine
	infoReceived
)

// SavedPort is what a port needs in order to go on in another process.
type SavedPort struct {
	Number   uint16 `journal:"1"`
	Role     Role   `journal:"2"`
	InfoIs   origin `journal:"3"`
	Vector   Vector `journal:"4"`
	Times    Times  `journal:"5"`
	Learn    bool   `journal:"6"`
	Forward  bool   `journal:"7"`
	Agree    bool   `journal:"8"`
	Agreed   bool   `journal:"9"`
	Synced   bool   `journal:"10"`
	OperEdge bool   `journal:"11"`
	SendRSTP bool   `journal:"12"`
	// InTopology is the state ACTIVE of the topology change machine.
	InTopology bool `journal:"13"`
}

// Port is a port of a bridge.
type Port struct {
	bridge  *Bridge
	name    string
	config  PortConfig
	mac     flow.MAC
	send    func([]byte)
	enabled bool
	SavedPort

	proposing, proposed, sync, reRoot, disputed, newInfo bool
	rcvdTc, rcvdTcn, rcvdTcAck, tcProp, tcAck            bool
	hasLearnt                                            bool

	// In seconds. Each tick lowers them.
	edgeDelayWhile, fdWhile, helloWhen, mdelayWhile, rbWhile, rcvdInfoWhile, rrWhile, tcWhile, txCount int

	facts  PortFacts
	counts Counts
	added  time.Time
}

// AddPort adds a port, which goes on from saved unless that is zero. A frame that it sends is valid during the call.
func (b *Bridge) AddPort(name string, config PortConfig, saved SavedPort, send func([]byte)) *Port {
	p := &Port{bridge: b, name: name, config: config, send: send, added: b.now}
	p.facts.Since = b.now
	b.ports, b.reselect = append(b.ports, p), true
	p.disable()
	if saved.InfoIs == infoDisabled {
		p.renumber(config.Number)
		return p
	}
	// Nobody listened meanwhile, so the neighbour has its whole time from now.
	p.SavedPort, p.enabled, p.newInfo, p.hasLearnt, p.Number = saved, true, true, saved.Learn, 0
	p.rcvdInfoWhile, p.fdWhile = 3*int(saved.Times.Hello), p.forwardDelay()
	p.renumber(saved.Number)
	return p
}

func (p *Port) renumber(wanted uint16) {
	numbered := p.bridge.numbered
	delete(numbered, p.Number)
	for next := uint16(1); wanted == 0 || numbered[wanted] != nil; next++ {
		wanted = next
	}
	p.Number, numbered[wanted] = wanted, p
}

// Configure changes the port's settings.
func (p *Port) Configure(config PortConfig) {
	old := p.config
	if config == old {
		return
	}
	p.config, p.bridge.reselect = config, true
	if config.Number != old.Number {
		p.renumber(config.Number)
	}
	if config.Edge != old.Edge {
		p.OperEdge = config.Edge && p.InfoIs != infoReceived
	}
	if config.Recheck && !old.Recheck {
		p.checkProtocol()
	}
}

// Remove takes the port out of its bridge.
func (p *Port) Remove() {
	b := p.bridge
	delete(b.numbered, p.Number)
	b.ports, b.reselect = slices.DeleteFunc(b.ports, func(other *Port) bool { return other == p }), true
}

// Save returns the port's state, without its timers.
func (p *Port) Save() SavedPort { return p.SavedPort }

// id has the priority above the number. Numbers beyond 255 reach into the low half of the priority.
func (p *Port) id() uint16 { return uint16(p.config.Priority)<<8 + p.Number }

// SetLink gives the state of the port's device.
func (p *Port) SetLink(mac flow.MAC, up bool) {
	p.mac = mac
	if up = up && !p.config.Disabled; up == p.enabled {
		return
	}
	p.disable()
	if p.enabled, p.bridge.reselect = up, true; up {
		p.InfoIs = infoAged
	}
}

func (p *Port) disable() {
	p.InfoIs, p.rcvdInfoWhile = infoDisabled, 0
	p.proposing, p.proposed, p.Agree, p.Agreed, p.disputed = false, false, false, false, false
	p.OperEdge, p.edgeDelayWhile = p.config.Edge, migrateTime
	p.takeRole(Disabled)
	p.checkProtocol()
	p.hold()
}

func (p *Port) checkProtocol() {
	p.SendRSTP, p.mdelayWhile, p.newInfo = p.bridge.rapid(), migrateTime, true
}

// Run advances the timers and the state machines, and returns when it must run again.
func (b *Bridge) Run(now time.Time) (next time.Time) {
	// A bridge that was kept from running has not listened either, so it counts no more than a second.
	if b.now = now; !now.Before(b.nextTick) {
		if b.nextTick = b.nextTick.Add(time.Second); !now.Before(b.nextTick) {
			b.nextTick = now.Add(time.Second)
		}
		for _, p := range b.ports {
			p.tick()
		}
	}
	for moved := true; moved; {
		if moved = false; b.reselect {
			b.selectRoles()
		}
		for _, p := range b.ports {
			for p.transition() {
				moved = true
			}
		}
		for _, p := range b.ports {
			moved = p.followTopology() || moved
		}
	}
	for _, p := range b.ports {
		p.noteFacts()
	}
	return b.nextTick
}

func (p *Port) tick() {
	for _, timer := range [...]*int{
		&p.edgeDelayWhile, &p.fdWhile, &p.helloWhen, &p.mdelayWhile, &p.rbWhile, &p.rcvdInfoWhile, &p.rrWhile, &p.tcWhile, &p.txCount,
	} {
		*timer = max(*timer-1, 0)
	}
	p.age()
}

func (p *Port) age() {
	if p.InfoIs == infoReceived && p.rcvdInfoWhile == 0 {
		p.InfoIs, p.bridge.reselect = infoAged, true
	}
}

// selectRoles finds the root, and gives each port its role.
func (b *Bridge) selectRoles() {
	own := b.config.ID
	b.reselect, b.root, b.rootPort, b.rootTimes = false, Vector{Root: own, Bridge: own}, nil, b.config.Times
	for _, p := range b.ports {
		if p.InfoIs != infoReceived || p.Vector.Bridge.address() == own.address() {
			continue
		}
		path := p.Vector
		path.Cost = uint32(min(uint64(path.Cost)+uint64(p.config.Cost), math.MaxUint32))
		if order := path.compare(b.root); order < 0 || order == 0 && b.rootPort != nil && p.id() < b.rootPort.id() {
			b.root, b.rootPort, b.rootTimes = path, p, p.Times
			b.rootTimes.Age++
		}
	}
	for _, p := range b.ports {
		switch offer := p.offer(); {
		case p.InfoIs == infoDisabled:
			p.takeRole(Disabled)
		case p == b.rootPort:
			p.takeRole(Root)
		case p.InfoIs != infoReceived || offer.compare(p.Vector) < 0:
			p.takeRole(Designated)
			p.update(offer)
		case p.Vector.Bridge.address() == own.address():
			p.takeRole(Backup)
		default:
			p.takeRole(Alternate)
		}
	}
}

// offer returns what the port would claim on its link.
func (p *Port) offer() Vector {
	b := p.bridge
	return Vector{b.root.Root, b.root.Cost, b.config.ID, p.id()}
}

func (b *Bridge) offeredTimes() Times {
	times := b.rootTimes
	times.Hello = b.config.Times.Hello
	return times
}

// update makes the bridge's own claim the one of the port's link.
func (p *Port) update(offer Vector) {
	times := p.bridge.offeredTimes()
	if p.InfoIs == infoMine && p.Vector == offer && p.Times == times {
		return
	}
	p.proposing, p.proposed = false, false
	p.Agreed = p.Agreed && p.InfoIs == infoMine && offer.compare(p.Vector) <= 0
	p.Synced = p.Synced && p.Agreed
	p.Vector, p.Times, p.InfoIs, p.newInfo = offer, times, infoMine, true
}
