package bfd

import (
	"encoding/binary"
	"strings"
	"time"
)

// UDPPort is where single-hop control packets go (RFC 5881).
const UDPPort = 3784

// State is the state of one end of a session.
type State uint8

// The states, as they are numbered on the wire.
const (
	AdminDown State = iota
	Down
	Init
	Up
)

func (s State) String() string { return [...]string{"admin_down", "down", "init", "up"}[s] }

// Diagnostic says why a session last changed state.
type Diagnostic uint8

const (
	noDiagnostic                Diagnostic = 0
	detectionExpired            Diagnostic = 1
	neighborDown                Diagnostic = 3
	pathDown                    Diagnostic = 5
	concatenatedPathDown        Diagnostic = 6
	administrativelyDown        Diagnostic = 7
	reverseConcatenatedPathDown Diagnostic = 8
)

var diagnostics = [...]string{
	"No Diagnostic", "Control Detection Time Expired", "Echo Function Failed", "Neighbor Signaled Session Down",
	"Forwarding Plane Reset", "Path Down", "Concatenated Path Down", "Administratively Down", "Reverse Concatenated Path Down",
}

func (d Diagnostic) String() string {
	if int(d) < len(diagnostics) {
		return diagnostics[d]
	}
	return "Invalid Diagnostic"
}

type flags uint8

const (
	multipoint flags = 1 << iota
	demand
	authenticated
	independent
	final
	poll
)

func (f flags) String() string {
	var names []string
	for bit, name := range strings.Fields("multipoint demand auth ctl final poll") {
		if f>>bit&1 != 0 {
			names = append(names, name)
		}
	}
	if names == nil {
		return "none"
	}
	return strings.Join(names, " ")
}

// control is a control packet: what one end says of itself.
type control struct {
	Diagnostic Diagnostic    `journal:"1"`
	State      State         `journal:"2"`
	Flags      flags         `journal:"3"`
	Multiplier uint8         `journal:"4"`
	Mine       uint32        `journal:"5"` // discriminators
	Yours      uint32        `journal:"6"`
	MinTx      time.Duration `journal:"7"`
	MinRx      time.Duration `journal:"8"`
}

const (
	version    = 1
	controlLen = 24
)

func (c *control) append(b []byte) []byte {
	b = append(b, version<<5|uint8(c.Diagnostic), uint8(c.State)<<6|uint8(c.Flags), c.Multiplier, controlLen)
	const noEcho = 0
	for _, word := range []uint32{c.Mine, c.Yours, uint32(c.MinTx.Microseconds()), uint32(c.MinRx.Microseconds()), noEcho} {
		b = binary.BigEndian.AppendUint32(b, word)
	}
	return b
}

// parse makes the checks of RFC 5880, section 6.8.6, that need no session.
func parse(b []byte) (c control, ok bool) {
	if len(b) < controlLen || b[0]>>5 != version || b[3] < controlLen || int(b[3]) > len(b) {
		return c, false
	}
	word := func(at int) uint32 { return binary.BigEndian.Uint32(b[at:]) }
	c = control{
		Diagnostic: Diagnostic(b[0] & 0x1f), State: State(b[1] >> 6), Flags: flags(b[1] & 0x3f), Multiplier: b[2],
		Mine: word(4), Yours: word(8),
		MinTx: time.Duration(word(12)) * time.Microsecond, MinRx: time.Duration(word(16)) * time.Microsecond,
	}
	return c, c.Multiplier != 0 && c.Mine != 0 && c.Flags&(multipoint|authenticated) == 0 && (c.Yours != 0 || c.State <= Down)
}
