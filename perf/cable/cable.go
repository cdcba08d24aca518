// Package cable tries two DPDK ports that a cable joins: each offload, MTU and queue count, and their rates.
//
// It drives them through the same code as the forwarder, from one thread, and starts no switch.
package cable

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// Options say what to try.
type Options struct {
	Devices     [2]string // as in options:dpdk-devargs
	EAL, RunDir string
	Window      time.Duration // of each rate
	Version     string
}

const (
	mostQueues = 16
	// Rings are short, so that many queues need little memory.
	descriptors   = 512
	linkPatience  = 30 * time.Second
	framePatience = 3 * time.Second
)

// end is one of the two ports.
type end struct {
	device.Device
	mac [6]byte
}

type tester struct {
	Options
	thread device.PMDThread
	ends   [2]end
	report *Report
	burst  [packet.MaxBurst]*packet.Buffer
}

// Run starts DPDK, which works once in a process. It fails only if the ports cannot be opened; the report has all else.
func Run(ctx context.Context, o Options, log *zap.Logger) (_ *Report, err error) {
	t := &tester{Options: o, report: newReport(o.Version)}
	if t.report.DPDK, err = device.StartDPDK(datapath.EALSettings{Extra: o.EAL}, "", log); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if t.thread, err = device.NewPMDThread(); err != nil {
		return nil, err
	}
	defer t.thread.Close()
	defer t.close()
	if err := t.configure(ctx, func(*datapath.PortConfig) {}); t.ends[0].Device == nil || t.ends[1].Device == nil {
		return nil, err
	} else if t.report.add("link", "", err); err == nil {
		t.describe()
		t.checkOffloads()
		t.checkMTUs(ctx)
		t.checkQueues(ctx)
		t.measureRates(ctx)
	}
	t.describe()
	return t.report, ctx.Err()
}

func (t *tester) close() {
	for _, e := range t.ends {
		if e.Device != nil {
			_ = e.Close(false) // the process is about to end
		}
	}
}

// describe notes each port as it first was, and its latest counters.
func (t *tester) describe() {
	for i, e := range t.ends {
		if e.Device == nil {
			continue
		}
		port := &t.report.Ports[i]
		if status := e.Status(); port.Status == nil {
			*port = Port{Device: t.Devices[i], Speed: status.Speed, Status: status.Details}
		}
		port.Statistics = e.Statistics()
	}
}

// configure gives both ports a variation of the usual configuration, and returns once frames pass both ways.
func (t *tester) configure(ctx context.Context, vary func(*datapath.PortConfig)) error {
	for i := range t.ends {
		config := datapath.PortConfig{
			Name: t.Devices[i], Type: datapath.DPDK, Devargs: t.Devices[i], TxOffload: datapath.OffloadOn,
			RxDescriptors: descriptors, TxDescriptors: descriptors,
		}
		vary(&config)
		if err := t.ends[i].configure(config, t.RunDir); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(linkPatience); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		up := t.ends[0].Status().LinkUp && t.ends[1].Status().LinkUp
		if up && t.passes(0) && t.passes(1) {
			return nil
		}
		if late := time.Now().After(deadline); late && up {
			return errors.New("the links are up, but frames do not pass both ways; check that the cable joins these two ports")
		} else if late {
			return errors.New("a link did not come up; check the cable")
		}
	}
	return ctx.Err()
}

func (e *end) configure(config datapath.PortConfig, runDir string) (err error) {
	if e.Device != nil {
		if applied, err := e.Update(config); applied || err != nil {
			return err
		}
		if err, e.Device = e.Close(false), nil; err != nil {
			return err
		}
	}
	e.Device, err = device.Open(config, device.Options{Needs: device.Needs{TxQueues: mostQueues}, MostTxQueues: mostQueues, OwnJumboPool: true, RunDir: runDir})
	if err == nil {
		e.mac = e.Status().MAC
	}
	return err
}

func (t *tester) passes(from int) bool {
	const patience = 100 * time.Millisecond
	t.receive(1-from, -1, 0) // what an earlier try has left
	if t.send(from, 0, t.buffer(t.frame(from, traffic{length: 60}))) != nil {
		return false
	}
	return len(t.receive(1-from, 1, patience)) > 0
}

// buffer returns nil if there is none.
func (t *tester) buffer(frame []byte) *packet.Buffer {
	b := t.thread.Alloc(len(frame))
	if b != nil {
		copy(b.Bytes(), frame)
	}
	return b
}

func (t *tester) send(from, queue int, b *packet.Buffer) error {
	if b == nil {
		return errors.New("no buffer is free")
	}
	if one := []*packet.Buffer{b}; t.ends[from].Send(t.thread, queue, one) == 0 {
		t.thread.Free(one)
		return fmt.Errorf("transmit queue %d refused a frame", queue)
	}
	return nil
}

// arrival is a frame that came from the other end.
type arrival struct {
	frame   []byte
	queue   int
	vouched bool
}

// receive returns once that many frames have come, or the time is up. A negative count takes all that wait.
func (t *tester) receive(at, count int, patience time.Duration) (arrivals []arrival) {
	e := t.ends[at]
	for deadline, idle := time.Now().Add(patience), false; !idle || len(arrivals) < count && time.Now().Before(deadline); {
		idle = true
		for queue := range e.Shape().RxQueues {
			frames := t.burst[:e.Receive(t.thread, queue, t.burst[:])]
			for _, b := range frames {
				if isOurs(b.Bytes()) {
					b.Layers = packet.Layers{L3: packet.EthernetLen, L4: packet.EthernetLen + packet.IPv4Len}
					arrivals, idle = append(arrivals, arrival{append([]byte(nil), b.Bytes()...), queue, b.Vouched()}), false
				}
			}
			t.thread.Free(frames)
		}
		if idle && len(arrivals) < count {
			time.Sleep(time.Millisecond)
		}
	}
	return arrivals
}
