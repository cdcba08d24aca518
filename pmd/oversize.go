package pmd

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// adaptOversize takes a frame that exceeds a port's MTU. Only that of one of our tunnels is more than dropped.
func (w *worker) adaptOversize(l *link, b *packet.Buffer) {
	if w.staging.queue = b.Queue; b.Encapsulated() && b.Fragment(l.shape.MTU, w.staging.alloc, w.staging.addPiece) {
		w.single[0] = b
		w.Free(w.single[:])
		return
	}
	w.dropOversize(l, b, l.shape.MTU)
}

func (w *worker) dropOversize(l *link, b *packet.Buffer, mtu int) {
	if b.Encapsulated() {
		w.answers.Tell(w.pipeline, b, mtu)
	}
	w.dropOne(l.id, b, datapath.DropOverMTU)
}

// dropRefused drops the frames that a device did not take.
func (w *worker) dropRefused(l *link, frames []*packet.Buffer) {
	router, routes := l.Device.(device.Router)
	if !routes {
		w.drop(l.id, frames, datapath.DropTxQueueFull)
		return
	}
	for _, b := range frames {
		switch mtu, routed := router.PathMTU(b); {
		case !routed:
			w.dropOne(l.id, b, datapath.DropNoRoute)
		case b.SegmentLen() > mtu+packet.EthernetLen:
			w.dropOversize(l, b, mtu)
		default:
			w.dropOne(l.id, b, datapath.DropTxQueueFull)
		}
	}
}
