package device

import (
	"errors"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// The MTUs that a port may ask for.
const (
	defaultMTU = 1500
	minMTU     = 68
	maxDPDKMTU = 16000
)

// Open opens a port's device. Its errors name the cause and the remedy. A type
// that needs DPDK needs StartDPDK first.
func Open(config datapath.PortConfig, options Options) (Device, error) {
	if options.Changed == nil {
		options.Changed = func() {}
	}
	if options.Carrier == nil {
		options.Carrier = func(bool) {}
	}
	if options.Borrow == nil {
		options.Borrow = func(string) int { return -1 }
	}
	if options.Without == nil {
		options.Without = func(f func()) { f() }
	}
	if config.Type.NeedsDPDK() && !eal.started {
		return nil, errors.New("DPDK has not started")
	}
	switch config.Type {
	case datapath.System:
		return openSystem(config, options)
	case datapath.AFXDP, datapath.AFXDPNoPMD:
		return openAFXDP(config, options)
	case datapath.Internal, datapath.Tap:
		return openTap(config, options)
	case datapath.TunnelSocket:
		return openTunnelSocket(config, options)
	case datapath.Dummy:
		return openDummy(config, options)
	case datapath.DPDK:
		return openEthdev(config, options)
	case datapath.VhostUser, datapath.VhostUserClient:
		return openVhost(config, options)
	}
	return nil, fmt.Errorf("there is no driver for ports of type %q", config.Type)
}

// dpdkMTU returns the MTU that a DPDK port asks for, within its device's limits.
func dpdkMTU(config datapath.PortConfig, least, most int) (int, error) {
	least, most = max(least, minMTU), min(most, maxDPDKMTU)
	switch {
	case config.MTU == 0:
		return min(defaultMTU, most), nil
	case config.MTU < least || config.MTU > most:
		return 0, fmt.Errorf("the device cannot have an MTU of %d; set mtu_request between %d and %d", config.MTU, least, most)
	}
	return config.MTU, nil
}
