package device

import (
	"cmp"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// dummy receives nothing and discards what it is sent. It needs neither
// privileges nor DPDK.
type dummy struct {
	changed func()

	mu     sync.Mutex
	status datapath.PortStatus
}

var dummiesMade atomic.Uint32

func openDummy(config datapath.PortConfig, options Options) (Device, error) {
	d := &dummy{changed: options.Changed, status: datapath.PortStatus{
		MAC: [6]byte{0xaa, 0x55, 0xaa, 0x55}, MTU: defaultMTU, AdminUp: true, LinkUp: true,
		Details: map[string]string{"driver_name": "dummy"},
	}}
	binary.BigEndian.PutUint16(d.status.MAC[4:], uint16(dummiesMade.Add(1)-1))
	_, err := d.Update(config)
	return d, err
}

func (d *dummy) Receive(Thread, int, []*packet.Buffer) int { return 0 }

func (d *dummy) Send(t Thread, _ int, frames []*packet.Buffer) int {
	t.Free(frames)
	return len(frames)
}

func (d *dummy) Shape() Shape {
	return Shape{RxQueues: 1, TxQueues: 1, MTU: d.Status().MTU, Node: -1, FD: -1}
}

func (d *dummy) Status() datapath.PortStatus {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.status
}

func (d *dummy) Statistics() map[string]uint64 { return nil }

func (d *dummy) Update(config datapath.PortConfig) (bool, error) {
	if config.Type != datapath.Dummy {
		return false, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.status.MTU, d.status.MAC = cmp.Or(config.MTU, d.status.MTU), cmp.Or(config.MAC, d.status.MAC)
	return true, nil
}

func (d *dummy) SetAdminUp(up bool) error {
	d.mu.Lock()
	if up != d.status.AdminUp {
		d.status.AdminUp, d.status.LinkUp = up, up
		d.status.LinkResets++
	}
	d.mu.Unlock()
	d.changed()
	return nil
}

func (d *dummy) Close(bool) error { return nil }
