package pktgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// port is one of the generator's ends.
type port struct {
	device.Device
	name     string
	rxQueues int
	busy     bool // streams arrive here, and not just questions
	restore  func() error
}

// openPort takes DPDK's device arguments, or the name of a kernel device.
func (g *Generator) openPort(ctx context.Context, name string, rxQueues int) (*port, error) {
	const standardMTU, patience = 1500, 15 * time.Second
	p, cores := &port{name: name, restore: func() error { return nil }}, len(g.Cores)
	config := datapath.PortConfig{Name: name, Type: datapath.DPDK, Devargs: name, RxQueues: max(rxQueues, cores), MTU: max(standardMTU, g.longest-packet.EthernetLen)}
	if link, err := netlink.LinkByName(name); err == nil {
		if err := p.overKernel(link, &config, g.longest); err != nil {
			return nil, err
		}
	} else if !strings.ContainsAny(name, ":_,=") {
		return nil, fmt.Errorf("%q is neither a network device of this host, nor a PCI address, nor a virtual device such as net_memif0", name)
	}
	var err error
	if p.Device, err = device.Open(config, device.Options{RunDir: g.RunDir, Needs: device.Needs{TxQueues: cores}, MostTxQueues: cores}); err != nil {
		return nil, errors.Join(err, p.restore())
	}
	for deadline := time.Now().Add(patience); !p.Status().LinkUp; time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, errors.Join(fmt.Errorf("the link of %q did not come up; check its cable, or the switch's port", name), p.close())
		}
	}
	if p.rxQueues = p.Shape().RxQueues; p.Shape().TxQueues < cores {
		return nil, errors.Join(fmt.Errorf("%q has %d queues for %d cores; give it and the switch's port more, or use fewer cores", name, p.Shape().TxQueues, cores), p.close())
	}
	return p, nil
}

// overKernel reaches a device through packet sockets. The driver would change its MTU, and leave it promiscuous.
func (p *port) overKernel(link netlink.Link, config *datapath.PortConfig, longest int) error {
	const slotOverhead, leastSlot, slots = 128, 2048, 8192
	attrs := link.Attrs()
	if attrs.Flags&net.FlagUp == 0 {
		return fmt.Errorf("%s is down; run \"ip link set %[1]s up\"", attrs.Name)
	} else if longest > attrs.MTU+packet.EthernetLen {
		return fmt.Errorf("%s has an MTU of %d, and the frames need %d; raise it, or send shorter ones", attrs.Name, attrs.MTU, longest-packet.EthernetLen)
	}
	slot := max(leastSlot, 1<<bits.Len(uint(attrs.MTU+slotOverhead)))
	config.MTU = attrs.MTU
	config.Devargs = fmt.Sprintf("net_af_packet%d,iface=%s,qpairs=%d,framesz=%d,blocksz=%d,framecnt=%d", attrs.Index, attrs.Name, config.RxQueues, slot, 2*slot, slots)
	if attrs.Promisc == 0 {
		p.restore = func() error { return netlink.SetPromiscOff(link) }
	}
	return nil
}

func (p *port) close() error { return errors.Join(p.Close(false), p.restore()) }

// lineRate returns bits a second, or zero if the device does not say.
func (g *Generator) lineRate() float64 {
	speed := func(p *port) float64 {
		if link, err := netlink.LinkByName(p.name); err == nil {
			return kernelSpeed(link.Attrs().Name) // the driver gives one speed for all
		}
		return float64(p.Status().Speed)
	}
	return cmp.Or(g.LineRate, min(speed(g.near), speed(g.far)))
}

func kernelSpeed(name string) float64 {
	var mbps float64
	text, _ := os.ReadFile(filepath.Join("/sys/class/net", name, "speed")) // many devices have none
	_, _ = fmt.Sscan(string(text), &mbps)
	return max(mbps, 0) * 1e6
}
