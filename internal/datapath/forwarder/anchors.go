package forwarder

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
)

// Control holds a second descriptor of each system port's socket, as an anchor. The kernel
// takes a grace period over the last one, and a process that dies closes its own one by one,
// which the next forwarder would have to wait for.

// anchorPorts sees to those that have none. A failure only makes a crash longer.
func (f *Forwarder) anchorPorts(ports ...*port) {
	var conn handover.Conn
	for _, p := range ports {
		if p == nil || p.config.Type != datapath.System || p.anchors != nil {
			continue
		}
		if conn.UnixConn == nil {
			var err error
			if conn, err = handover.Connect(f.options.RunDir); err != nil {
				return
			}
			defer conn.Close()
		}
		var loan handover.Loan
		if conn.Ask(handover.Request{Do: handover.Lend, Ports: []datapath.PortID{p.id}}, &loan) == nil {
			p.anchors = loan.Files
		}
	}
}

func (p *port) dropAnchors() {
	for _, file := range p.anchors {
		go rights.Close(file.FD) // so that the grace periods overlap
	}
	p.anchors = nil
}

func (f *Forwarder) dropAnchors() {
	for _, p := range f.ports {
		p.dropAnchors()
	}
}
