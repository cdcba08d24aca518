package device

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// Injector is a device that can be told what to receive.
type Injector interface {
	Inject(frame []byte) error
}

// dummy receives what is injected and discards what it is sent. It needs
// neither privileges nor DPDK.
type dummy struct {
	bell    int // an eventfd, readable while frames wait
	changed func()

	mu      sync.Mutex
	waiting [][]byte
	status  datapath.PortStatus
}

var dummiesMade atomic.Uint32

func openDummy(config datapath.PortConfig, options Options) (Device, error) {
	bell, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	d := &dummy{bell: bell, changed: options.Changed, status: datapath.PortStatus{
		MAC: [6]byte{0xaa, 0x55, 0xaa, 0x55}, MTU: defaultMTU, AdminUp: true, LinkUp: true,
		Details: map[string]string{"driver_name": "dummy"},
	}}
	binary.BigEndian.PutUint16(d.status.MAC[4:], uint16(dummiesMade.Add(1)-1))
	_, err = d.Update(config)
	return d, err
}

func (d *dummy) Inject(frame []byte) error {
	const mostWaiting = 4096
	if len(frame) > largeFrame {
		return fmt.Errorf("the frame is longer than %d bytes", largeFrame)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.waiting) == mostWaiting {
		return errors.New("the port's receive queue is full")
	}
	d.waiting = append(d.waiting, bytes.Clone(frame))
	_, err := unix.Write(d.bell, binary.NativeEndian.AppendUint64(nil, 1))
	return err
}

func (d *dummy) Receive(t Thread, _ int, into []*packet.Buffer) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	count := 0
	for ; count < min(len(into), len(d.waiting)); count++ {
		if into[count] = t.Alloc(len(d.waiting[count])); into[count] == nil {
			break
		}
		copy(into[count].Bytes(), d.waiting[count])
	}
	if d.waiting = d.waiting[count:]; len(d.waiting) == 0 {
		var rung [8]byte
		_, _ = unix.Read(d.bell, rung[:]) // fails if it was silent already
		d.waiting = nil
	}
	return count
}

func (d *dummy) Send(t Thread, _ int, frames []*packet.Buffer) int {
	t.Free(frames)
	return len(frames)
}

func (d *dummy) Shape() Shape {
	return Shape{RxQueues: 1, TxQueues: 1, MTU: d.Status().MTU, Node: -1, FD: d.bell}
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

func (d *dummy) Close(bool) error { return unix.Close(d.bell) }
