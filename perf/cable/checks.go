package cable

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var errUnsupported = errors.New("the device lacks it")

var directions = [2]string{"A to B", "B to A"}

// bothWays runs a check from each end, unless setting it up has failed.
func (t *tester) bothWays(name string, setUp error, check func(from int) (detail string, err error)) {
	if setUp != nil {
		t.report.add(name, "", setUp)
		return
	}
	for from, direction := range directions {
		detail, err := check(from)
		t.report.add(name+", "+direction, detail, err)
	}
}

// carry checks that a frame arrives as the frames that it stands for.
func (t *tester) carry(from int, b *packet.Buffer) (arrivals []arrival, err error) {
	var want [][]byte
	if b != nil {
		want = wireFrames(b)
	}
	if b != nil && b.Offloaded() { // so that only the NIC can get the checksum right
		request, _ := b.Delegate()
		b.Bytes()[request.L4+request.ChecksumOffset()] ^= 0xff
	}
	t.receive(1-from, -1, 0)
	if err := t.send(from, 0, b); err != nil {
		return nil, err
	}
	if arrivals = t.receive(1-from, len(want), framePatience); len(arrivals) != len(want) {
		return nil, fmt.Errorf("%d of %d frames arrived", len(arrivals), len(want))
	}
	for i, a := range arrivals {
		if !alike(a.frame, want[i]) {
			return nil, fmt.Errorf("frame %d arrived as %d bytes, %.80x, and not as %d, %.80x", i+1, len(a.frame), a.frame, len(want[i]), want[i])
		}
	}
	return arrivals, nil
}

func (t *tester) carryAll(from int, frames ...[]byte) (string, error) {
	for _, frame := range frames {
		if _, err := t.carry(from, t.buffer(frame)); err != nil {
			return "", err
		}
	}
	return "", nil
}

func tagged(frame []byte, tpid uint16) []byte {
	b := packet.NewBuffer(frame)
	b.PushVLAN(tpid, 5)
	return b.Bytes()
}

func (t *tester) checkOffloads() {
	t.bothWays("short frames", nil, func(from int) (string, error) {
		frame := t.frame(from, traffic{length: 60})
		const experimental = 0x88b5
		short := binary.BigEndian.AppendUint16(slices.Clone(frame[:packet.EthernetLen-2]), experimental)
		return t.carryAll(from, frame, append(short, make([]byte, max(t.ends[from].Shape().MinFrame-len(short), 2))...))
	})
	t.bothWays("VLAN tags", nil, func(from int) (string, error) {
		frame := func(length int) []byte { return tagged(t.frame(from, traffic{length: length}), packet.EthVLAN) }
		return t.carryAll(from, frame(1514), tagged(frame(1000), packet.EthVLAN))
	})
	for _, c := range []struct {
		name        string
		kind        traffic
		segmentSize int
	}{
		{"UDP checksum over IPv4", traffic{length: 1001}, 0},
		{"UDP checksum over IPv6", traffic{length: 1001, ipv6: true}, 0},
		{"TCP checksum over IPv4", traffic{length: 1001, tcp: true}, 0},
		{"TCP checksum over IPv6", traffic{length: 1001, tcp: true, ipv6: true}, 0},
		{"64 KiB segment over IPv4", traffic{length: 65000, tcp: true}, 1448},
		{"64 KiB segment over IPv6", traffic{length: 65000, tcp: true, ipv6: true}, 1428},
		{"segment with an MSS of 100", traffic{length: 5054, tcp: true}, 100},
	} {
		t.bothWays(c.name, nil, func(from int) (string, error) {
			if shape := t.ends[from].Shape(); !shape.Checksums || c.segmentSize != 0 && !shape.Segments {
				return "", errUnsupported
			}
			b := t.buffer(t.frame(from, c.kind))
			if b != nil {
				b.AcceptOffload(c.segmentSize)
			}
			_, err := t.carry(from, b)
			return "", err
		})
	}
	t.bothWays("verdict on received checksums", nil, t.checkVerdicts)
}

func (t *tester) checkVerdicts(from int) (string, error) {
	frame := t.frame(from, traffic{length: 200, tcp: true})
	if arrivals, err := t.carry(from, t.buffer(frame)); err != nil {
		return "", err
	} else if !arrivals[0].vouched {
		return "", errUnsupported
	}
	frame[len(frame)-1]++
	arrivals, err := t.carry(from, t.buffer(frame))
	if err == nil && arrivals[0].vouched {
		err = errors.New("it calls a wrong checksum good")
	}
	return "", err
}

// limit returns the lesser of a figure in the two ports' status.
func (t *tester) limit(key string) int {
	a, _ := strconv.Atoi(t.report.Ports[0].Status[key])
	b, _ := strconv.Atoi(t.report.Ports[1].Status[key])
	return min(a, b)
}

func (t *tester) checkMTUs(ctx context.Context) {
	const standard, jumbo = 1500, 9000
	most := t.limit("max_mtu")
	for _, mtu := range slices.Compact([]int{min(standard, most), min(jumbo, most), most}) {
		err := t.configure(ctx, func(config *datapath.PortConfig) { config.MTU = mtu })
		t.bothWays(fmt.Sprint("MTU ", mtu), err, func(from int) (string, error) {
			return t.carryAll(from, t.frame(from, traffic{length: packet.EthernetLen + mtu}))
		})
	}
}

func (t *tester) checkQueues(ctx context.Context) {
	for count := 1; count <= min(t.limit("max_rx_queues"), mostQueues); count *= 2 {
		err := t.configure(ctx, func(config *datapath.PortConfig) { config.RxQueues = count })
		t.bothWays(fmt.Sprint("n_rxq ", count), err, t.spread)
	}
}

// spread sends many flows, over all transmit queues.
func (t *tester) spread(from int) (string, error) {
	const flows = 256
	txQueues := t.ends[from].Shape().TxQueues
	t.receive(1-from, -1, 0)
	for flow := range flows {
		if err := t.send(from, flow%txQueues, t.buffer(t.frame(from, traffic{length: 60, flow: uint16(flow)}))); err != nil {
			return "", err
		}
	}
	arrivals, used := t.receive(1-from, flows, framePatience), map[int]bool{}
	if len(arrivals) != flows {
		return "", fmt.Errorf("%d of %d frames arrived, sent on %d queues", len(arrivals), flows, txQueues)
	}
	for _, a := range arrivals {
		used[a.queue] = true
	}
	return fmt.Sprintf("%d queues sent, and %d of %d received", txQueues, len(used), t.ends[1-from].Shape().RxQueues), nil
}
