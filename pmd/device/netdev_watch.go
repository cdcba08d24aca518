package device

import (
	"fmt"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// links passes the kernel's link events to the ports that they concern. Its
// goroutine starts with the first kernel port, and lasts as long as the process.
var links struct {
	sync.Mutex
	byIndex map[int]*netdev
}

func watchLink(d *netdev) error {
	links.Lock()
	defer links.Unlock()
	if links.byIndex == nil {
		events, err := subscribeToLinks()
		if err != nil {
			return fmt.Errorf("follow the kernel's devices: %w", err)
		}
		links.byIndex = make(map[int]*netdev)
		go followLinks(events)
	}
	if other := links.byIndex[d.index]; other != nil {
		return fmt.Errorf("%s is the same device as port %s; delete one of the two ports", d.name, other.name)
	}
	links.byIndex[d.index] = d
	return nil
}

func unwatchLink(d *netdev) {
	links.Lock()
	defer links.Unlock()
	delete(links.byIndex, d.index)
}

func subscribeToLinks() (<-chan netlink.LinkUpdate, error) {
	events := make(chan netlink.LinkUpdate, 64)
	return events, netlink.LinkSubscribeWithOptions(events, nil, netlink.LinkSubscribeOptions{ReceiveBufferSize: 4 << 20})
}

func followLinks(events <-chan netlink.LinkUpdate) {
	for {
		for event := range events {
			links.Lock()
			d := links.byIndex[int(event.Index)]
			links.Unlock()
			if d != nil && event.Family == unix.AF_UNSPEC {
				d.noteCarrier(hasCarrier(event.Attrs()))
			}
		}
		// The socket overflowed, so any device may have changed.
		var err error
		for events, err = subscribeToLinks(); err != nil; events, err = subscribeToLinks() {
			time.Sleep(time.Second)
		}
		links.Lock()
		for _, d := range links.byIndex {
			attrs, _ := d.refresh()
			d.noteCarrier(hasCarrier(&attrs))
		}
		links.Unlock()
	}
}

func (d *netdev) noteCarrier(carrier bool) {
	d.refresh() // for Shape; the event may be older than what is known
	d.mu.Lock()
	if carrier != d.carrier {
		d.carrier = carrier
		d.resets++
	}
	d.mu.Unlock()
	if d.carrierChanged != nil {
		d.carrierChanged(carrier)
	}
	d.changed()
}

// SlowToTell is a device that may take a second to report a change of its carrier, as the kernel rations such events.
type SlowToTell interface {
	// ProbeCarrier reports a change at once. One thread may call it, at any time.
	ProbeCarrier()
}

func (d *fenced) ProbeCarrier() {
	up, told := hasLink(d.name)
	if !told || up != d.probedDown {
		return
	}
	d.probedDown = !up
	links.Lock()
	defer links.Unlock()
	if links.byIndex[d.index] == &d.netdev { // or else the port has closed
		attrs, _ := d.refresh()
		d.noteCarrier(hasCarrier(&attrs))
	}
}
