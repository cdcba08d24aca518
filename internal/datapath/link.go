package datapath

import (
	"context"
	"time"
)

// The forwarder's process has room for a link part, which runs protocols such as BFD
// beside the workers, and goes on while control is away. The forwarder only carries its frames.

// LinkID names a link to the link part. Control chooses it. A link need have no device.
type LinkID uint32

const linkCookie = 1 << 63

// Cookie returns the cookie of an Upcall whose packets go to the link part, not to control.
func (id LinkID) Cookie() uint64 { return linkCookie | uint64(id) }

// LinkOf undoes LinkID.Cookie.
func LinkOf(cookie uint64) (id LinkID, ok bool) { return LinkID(cookie), cookie&linkCookie != 0 }

// LinkState is what a link is good for.
type LinkState uint8

// The parts of a LinkState.
const (
	LinkLive LinkState = 1 << iota // it works
	LinkOpen                       // it is not blocked to break a loop
)

// LinkNews holds the changes of links that control has not followed in time. It never changes.
type LinkNews struct {
	States map[LinkID]LinkState
	// StandIns gives, for a member of a bond, the dead member whose traffic it now receives.
	StandIns map[PortID]PortID
}

// LinkHost is the forwarder as its link part sees it. Wait, Wake and Flush may be called
// at any time; the other methods by one goroutine at a time. None waits for the manager.
type LinkHost interface {
	// Receive hands over the frames that wait, each valid during its call.
	Receive(take func(LinkID, []byte))
	// Send has a frame looked up with InPort NoPort, and the link in DPHash.
	Send(id LinkID, frame []byte)
	// Flush returns when the frames that were sent have been looked up.
	Flush()
	// Carrier returns the state of a device's link, if the device is open.
	Carrier(device PortID) (up, open bool)
	// ProbeCarrier has a device asked for its carrier, if it may be slow to tell. It does not wait for the answer.
	ProbeCarrier(device PortID)
	// TakeCarrierChanges reports whether any carrier has changed since the last call.
	TakeCarrierChanges() bool
	// Publish has the workers choose among the ways of each Standby. News may be nil.
	Publish(news *LinkNews)
	// StandsBy reports whether another forwarder has the ports. No frame comes or goes meanwhile.
	StandsBy() bool
	// Wait sleeps until a frame comes, a carrier changes or Wake is called, but no longer than timeout.
	Wait(timeout time.Duration)
	Wake()
}

// LinkPart is what a LinkHost runs. Control calls its Service through net/rpc, under the name LinkService.
type LinkPart interface {
	Run(ctx context.Context)
	Service() any
}

// LinkService is the name under which a LinkPart serves control.
const LinkService = "Links"
