package vswitch

import (
	"fmt"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

// The settings of a NIC's link, steering and offloads.
var (
	keyLinkEvents = declare(interfaceOptions, "dpdk-lsc-interrupt", boolean, "dpdk")
	keyVFMAC      = declare(interfaceOptions, "dpdk-vf-mac", unicastMAC, "dpdk")
	keyRxSteering = declare(interfaceOptions, "rx-steering", oneOf("rss", "rss+lacp"), "dpdk")
	keyTxOffload  = declare(interfaceOptions, "tx-offload", oneOf("auto", "on", "off"), "dpdk")
)

func configureNIC(r row, config *datapath.PortConfig) {
	config.LinkEvents, config.VFMAC, config.SteerLACP = keyLinkEvents.of(r), keyVFMAC.of(r), keyRxSteering.of(r) == "rss+lacp"
	config.TxOffload = map[string]datapath.OffloadMode{"on": datapath.OffloadOn, "off": datapath.OffloadOff}[keyTxOffload.of(r)]
}

// setStatus also keeps count of the faults, as a device that is opened anew has none.
func (i *iface) setStatus(status datapath.PortStatus) {
	if now, before := status.Faults, i.status.Faults; now.Count > 0 && now != before {
		if now.Count > before.Count {
			now.Count -= before.Count
		}
		now.Count += i.faults.Count
		i.faults = now
	}
	i.status = status
}

// examineNIC tells of faults for an hour as a problem, and from then on as advice.
func examineNIC(r *doctor.Report, i *iface) {
	if i.faults.Count > 0 {
		severity, at := doctor.Advice, time.Unix(i.faults.At, 0)
		if time.Since(at) < time.Hour {
			severity = doctor.Problem
		}
		r.Add(severity, "dmesg --level=err,warn  # and check the NIC's firmware, and any physical function",
			"Interface %q: faults of its device: %d; at %s, %s", i.name, i.faults.Count, at.Format(time.DateTime), i.faults.Last)
	}
	if why := i.status.Details["offloads_left_on"]; why != "" {
		r.Add(doctor.Problem, vsctl("set", i.row, "type=system"), "Interface %q: XDP may get frames without their tags or checksums: %s", i.name, why)
	}
	if i.status.Details["rx-steering"] == "unsupported" {
		r.Add(doctor.Advice, vsctl("remove", i.row, "options", "rx-steering"), "Interface %q: its device cannot give LACP a queue of its own", i.name)
	}
}

func (s *Switch) setDPDKState(args []string) (string, error) {
	return s.setAdminState(args, "DPDK", func(t datapath.PortType) bool { return t.NeedsDPDK() && !t.InKernel() })
}

func (s *Switch) detachDevice(args []string) (string, error) {
	switch had, err := s.Forwarder.Detach(args[0]); {
	case err != nil:
		return "", err
	case !had:
		return fmt.Sprintf("device %q is not attached; a device is detached when its port is deleted\n", args[0]), nil
	}
	return fmt.Sprintf("device %q has been detached\n", args[0]), nil
}
