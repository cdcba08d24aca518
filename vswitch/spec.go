package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	patchType     = "patch"
	dummyDatapath = "dummy"

	minMTU, defaultMTU, maxMTU = 68, 1500, 65535
)

var deviceTypes = []datapath.PortType{
	datapath.System, datapath.Internal, datapath.Tap, datapath.Dummy, datapath.DPDK, datapath.VhostUser, datapath.VhostUserClient,
	datapath.AFXDP, datapath.AFXDPNoPMD,
}

// interfaceTypes lists the values that Interface.type may have.
func interfaceTypes() []string {
	types := append([]string{patchType}, tunnelTypes...)
	for _, device := range deviceTypes {
		types = append(types, string(device))
	}
	slices.Sort(types)
	return types
}

// interfaceSpec is what the database asks of one interface.
type interfaceSpec struct {
	name, bridge, kind string
	// row and portRow do not exist for a local interface that the database leaves out.
	row, portRow row
	request      uint16              // ofport_request, or zero
	device       datapath.PortConfig // has no Type for a patch or tunnel port
	queues       []xlate.Queue
	problem      error // why it cannot work as it stands
}

func (spec *interfaceSpec) isLocal() bool    { return spec.name == spec.bridge }
func (spec *interfaceSpec) isInternal() bool { return spec.kind == string(datapath.Internal) }
func (spec *interfaceSpec) hasDevice() bool  { return spec.device.Type != "" }

func (s *snapshot) interfaceSpec(name, runDir string) (spec interfaceSpec, wanted bool) {
	spec = interfaceSpec{name: name, row: s.find(interfaceTable, name)}
	spec.portRow = s.owner(spec.row)
	bridge := s.owner(spec.portRow)
	if spec.row == nil {
		bridge = s.find(bridgeTable, name)
	}
	if bridge == nil {
		return spec, false
	}
	spec.bridge = nameOf(bridge)
	spec.request = uint16(integer(spec.row, "ofport_request"))
	spec.kind = cmp.Or(spec.row.Text("type"), string(datapath.System))
	if spec.isLocal() && spec.row.Text("type") == "" {
		spec.kind = string(datapath.Internal)
	}
	if driver := datapath.PortType(spec.kind); slices.Contains(deviceTypes, driver) {
		if spec.isInternal() && bridge.Text("datapath_type") == dummyDatapath {
			driver = datapath.Dummy
		}
		spec.device = s.deviceConfig(&spec, driver, runDir)
		spec.device.Queueing, spec.queues = s.queueing(s.follow(spec.portRow, "qos"))
	}
	spec.problem = spec.check()
	return spec, true
}

func (s *snapshot) deviceConfig(spec *interfaceSpec, driver datapath.PortType, runDir string) datapath.PortConfig {
	r := spec.row
	config := datapath.PortConfig{
		Name:     spec.name,
		Type:     driver,
		MTU:      requestedMTU(r),
		Affinity: keyAffinity.of(r),
		Ingress:  ingressPolicer(r),
		Egress:   egressPolicer(s.follow(spec.portRow, "qos")),
	}
	if spec.isInternal() || driver == datapath.Dummy || driver == datapath.DPDK {
		config.MAC, _ = unicastMAC(r.Text("mac")) // the audit reports a bad one
	}
	switch driver {
	case datapath.DPDK:
		config.Devargs = keyDevargs.of(r)
		config.RxQueues = keyRxQueues.of(r)
		config.RxDescriptors, config.TxDescriptors = keyRxDescriptors.of(r), keyTxDescriptors.of(r)
		config.FlowControl = datapath.FlowControl{Rx: keyRxPause.of(r), Tx: keyTxPause.of(r), Autoneg: keyPauseAutoneg.of(r)}
		configureNIC(r, &config)
	case datapath.AFXDP, datapath.AFXDPNoPMD:
		config.RxQueues, config.AlwaysWake = keyRxQueues.of(r), !keyNeedWakeup.or(r, true)
		if mode := keyXDPMode.of(r); mode != bestXDPMode {
			config.XDPMode = mode
		}
	case datapath.VhostUserClient:
		config.SocketPath = keyVhostPath.of(r)
	case datapath.VhostUser:
		config.SocketPath = filepath.Join(runDir, keyVhostSocketDir.of(s.root), spec.name)
		config.SocketOwner = keyVhostOwner.of(s.root)
	}
	return config
}

// requestedMTU returns mtu_request, or zero if it is empty or out of range.
func requestedMTU(r row) int {
	if mtu := integer(r, "mtu_request"); mtu >= minMTU && mtu <= maxMTU {
		return mtu
	}
	return 0
}

// ingressPolicer converts from kilobits and kilopackets. The default bursts are those of
// ovs-vswitchd.conf.db(5), but that of bits also lasts through TCP's shortest timeout, or TCP would get far less than the rate.
func ingressPolicer(r row) (p datapath.Policer) {
	const bytesPerKilobit, most = 1000 / 8, 1 << 40
	column := func(name string) uint64 { return uint64(min(integer(r, "ingress_policing_"+name), most)) }
	if rate := column("rate"); rate > 0 {
		p.BytesPerSecond, p.BurstBytes = rate*bytesPerKilobit, cmp.Or(column("burst"), max(8000, rate/4))*bytesPerKilobit
	}
	if rate := column("kpkts_rate"); rate > 0 {
		p.PacketsPerSecond, p.BurstPackets = rate*1000, cmp.Or(column("kpkts_burst"), 16)*1000
	}
	return p
}

func (spec *interfaceSpec) check() error {
	switch {
	case spec.name == "":
		return errors.New("an interface needs a name")
	case !spec.hasDevice() && spec.kind != patchType && !slices.Contains(tunnelTypes, spec.kind):
		return fmt.Errorf("type %q is not implemented; use one of %s", spec.kind, strings.Join(interfaceTypes(), ", "))
	case spec.kind == patchType && keyPeer.of(spec.row) == "":
		return errors.New("a patch port needs a peer; set options:peer to the name of the other end")
	case spec.kind == patchType && keyPeer.of(spec.row) == spec.name:
		return errors.New("a patch port cannot be its own peer; set options:peer to the name of the other end")
	case spec.device.Type == datapath.DPDK && spec.device.Devargs == "":
		return errors.New("a dpdk port needs a device; set options:dpdk-devargs to a PCI address, or a virtual device such as net_tap0")
	case spec.device.Type == datapath.VhostUser && strings.ContainsAny(spec.name, `/\`):
		return errors.New("the name of a dpdkvhostuser port becomes that of its socket; use one without a slash")
	}
	return nil
}

// forwarderSettings reads the root row. With a bad CPU mask it keeps the
// present cores, and says so.
func forwarderSettings(root row, presentCores []int) (datapath.Settings, error) {
	settings := datapath.DefaultSettings()
	settings.EAL = datapath.EALSettings{
		Extra:         keyDPDKExtra.of(root),
		SocketMem:     keySocketMem.of(root),
		SocketLimit:   keySocketLimit.of(root),
		LcoreMask:     keyLcoreMask.of(root),
		HugepageDir:   keyHugepageDir.of(root),
		VhostIOMMU:    keyVhostIOMMU.of(root),
		VhostPostcopy: keyVhostPostcopy.of(root),
	}
	settings.StartDPDK = keyDPDKInit.or(root, "false") != "false"
	settings.MaxSleep = time.Duration(keyPMDMaxSleep.or(root, int(settings.MaxSleep.Microseconds()))) * time.Microsecond
	settings.CoreSleep = keyPMDSleepMax.of(root)
	settings.MaxSleep = settings.SleepOn(anyCore)
	settings.SleepsReadily = len(settings.CoreSleep) > 0 || keyPMDMaxSleep.of(root) > 0
	settings.AutoRebalance = keyAutoRebalance.or(root, settings.AutoRebalance)
	settings.RebalanceGap = cmp.Or(time.Duration(keyRebalanceGap.of(root))*time.Minute, settings.RebalanceGap)
	settings.Isolate = keyIsolate.or(root, settings.Isolate)
	settings.KernelWorkers = keyKernelWorkers.of(root)
	settings.DisableEMC = keyEMCInsertion.or(root, 1) == 0
	const allVLANs = 2
	settings.VLANs = min(cmp.Or(keyVLANLimit.or(root, settings.VLANs), allVLANs), allVLANs)

	var err error
	if settings.Cores, _, err = keyPMDMask.read(root); err != nil {
		settings.Cores = presentCores
	}
	return settings, err
}
