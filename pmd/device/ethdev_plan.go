package device

import (
	"cmp"
	"errors"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// quirks are what a driver's source says, and its description of a device does not.
type quirks struct {
	// Its queues come in pairs. A transmit queue without its receive queue is
	// refused, or draws frames to a queue that nobody polls.
	paired bool
	// It offers two queues each way for all its devices, though some have one, and frames sent on the other vanish.
	oneQueue bool
	// It receives only on a power of two of queues.
	powerOfTwo bool
	// It keeps no buffers in its receive queues.
	noRings bool
	// It does its offloads in software, and not for IPv6 segments.
	feignsOffloads bool
	// Asked for verdicts, it takes frames with unfinished checksums instead.
	noVerdicts bool
	// It cannot start again once it has stopped.
	startsOnce bool
	// It misses the reset of its physical function, of which only a dip of the link tells.
	missesResets bool
	// Its watchdog is one of DPDK's timers.
	timers bool
	// The first release of DPDK in which it is known to cut large segments in tunnels, where it offers to; zero for none.
	// Until 24.07 Intel's drivers offered outer UDP checksums that some cards lack, and made them unasked or from a wrong start.
	tunnelsSince int
	// The hardware finds the inner headers by itself, so only behind the UDP ports that IANA assigned.
	knownPorts bool
}

var driverQuirks = map[string]quirks{
	"mlx5_auxiliary":   {tunnelsSince: 2211, knownPorts: true},
	"mlx5_pci":         {tunnelsSince: 2211, knownPorts: true},
	"net_af_packet":    {paired: true, startsOnce: true},
	"net_af_xdp":       {paired: true},
	"net_e1000_em":     {oneQueue: true},
	"net_e1000_igb_vf": {missesResets: true},
	"net_ena":          {timers: true},
	"net_i40e":         {tunnelsSince: 2411},
	"net_iavf":         {tunnelsSince: 2411},
	"net_ice":          {tunnelsSince: 2411},
	"net_memif":        {paired: true},
	"net_null":         {noRings: true},
	"net_pcap":         {noRings: true},
	"net_ring":         {paired: true},
	"net_tap":          {paired: true, feignsOffloads: true},
	"net_vhost":        {paired: true},
	"net_virtio":       {paired: true, noVerdicts: true},
	"net_virtio_user":  {paired: true},
	"net_vmxnet3":      {powerOfTwo: true},
}

// release is a variable for the tests, which play drivers of several.
var release = dpdk.Release

// isVirtual reports whether a device is software, which reads frames where they lie.
func isVirtual(info dpdk.PortInfo) bool { return info.Bus == "vdev" }

// planSetup fits a configuration to a device. Queue counts are wishes, as in
// Open vSwitch; the status tells what became of them.
func planSetup(config datapath.PortConfig, info dpdk.PortInfo, needs Needs) (s dpdk.PortSetup, err error) {
	const virtualDescriptors, mostDescriptors = 1024, 1 << 15
	quirks, descriptors := driverQuirks[info.Driver], hugepages.NICDescriptors
	if isVirtual(info) {
		descriptors = virtualDescriptors
	}
	s.RxDescriptors = min(cmp.Or(config.RxDescriptors, descriptors), mostDescriptors)
	s.TxDescriptors = min(cmp.Or(config.TxDescriptors, descriptors), mostDescriptors)

	if quirks.oneQueue {
		info.MaxRxQueues, info.MaxTxQueues = 1, 1
	}
	if s.RxQueues = max(config.RxQueues, 1); config.SteerLACP {
		s.RxQueues++
	}
	if s.RxQueues = min(s.RxQueues, info.MaxRxQueues); quirks.powerOfTwo && s.RxQueues > 0 {
		s.RxQueues = 1 << (bits.Len(uint(s.RxQueues)) - 1)
	}
	if s.TxQueues = min(max(needs.TxQueues, 1), info.MaxTxQueues); quirks.paired {
		s.TxQueues = min(s.RxQueues, info.MaxTxQueues)
	}

	// Any transmit offload costs most drivers their vector path.
	if !quirks.feignsOffloads && (config.TxOffload == datapath.OffloadOn || config.TxOffload == datapath.OffloadAuto && needs.Unfinished) {
		s.Checksums, s.Segments, s.IPChecksums = info.Checksums, info.Segments, info.Segments && info.IPChecksums
		if s.IPChecksums && quirks.tunnelsSince != 0 && release >= quirks.tunnelsSince {
			s.Tunnels = info.Tunnels
		}
	}
	if !isVirtual(info) {
		s.Verdicts, s.LinkEvents = info.Verdicts && !quirks.noVerdicts, info.LinkEvents && config.LinkEvents
	}
	if config.VFMAC != [6]byte{} && !info.Representor {
		return s, errors.New("the device is no representor of a virtual function; remove options:dpdk-vf-mac, or set the mac column instead")
	}
	s.MTU, err = dpdkMTU(config, info.MinMTU, info.MaxMTU)
	return s, err
}

// mayFreeFast reports whether nearly every frame will lie in an ordinary buffer of the device's own pool.
func mayFreeFast(s dpdk.PortSetup, info dpdk.PortInfo, pool *dpdk.Pool) bool {
	return info.FastFree && !isVirtual(info) && !s.Checksums && pool.FrameRoom == StandardFrame && isOnlySource(pool)
}
