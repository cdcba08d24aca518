package vswitch

import (
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
)

const (
	maxQueues   = 1024
	bestXDPMode = "best-effort"
)

// The settings of the switch as a whole.
var (
	keyDPDKInit       = declare(switchConfig, "dpdk-init", oneOf("true", "false", "try"))
	keyDPDKExtra      = declare(switchConfig, "dpdk-extra", anyText)
	keySocketMem      = declare(switchConfig, "dpdk-socket-mem", anyText)
	keySocketLimit    = declare(switchConfig, "dpdk-socket-limit", anyText)
	keyLcoreMask      = declare(switchConfig, "dpdk-lcore-mask", anyText)
	keyHugepageDir    = declare(switchConfig, "dpdk-hugepage-dir", anyText)
	keyVhostSocketDir = declare(switchConfig, "vhost-sock-dir", localDirectory)
	keyVhostOwner     = declare(switchConfig, "vhost-sock-owner", socketOwner)
	keyVhostIOMMU     = declare(switchConfig, "vhost-iommu-support", boolean)
	keyVhostPostcopy  = declare(switchConfig, "vhost-postcopy-support", boolean)
	keyPMDMask        = declare(switchConfig, "pmd-cpu-mask", cpuMask)
	keyPMDSleepMax    = declare(switchConfig, "pmd-sleep-max", sleepLimits)
	keyPMDMaxSleep    = declare(switchConfig, "pmd-maxsleep", between(0, maxSleepMicroseconds)) // its name before Open vSwitch 3.2
	keyAutoRebalance  = declare(switchConfig, "pmd-auto-lb", boolean)
	keyRebalanceGap   = declare(switchConfig, "pmd-auto-lb-rebal-interval", between(0, 20_000))
	keyIsolate        = declare(switchConfig, "pmd-rxq-isolate", boolean)
	keyKernelWorkers  = declare(switchConfig, "n-kernel-workers", between(1, 64))
	keyEMCInsertion   = declare(switchConfig, "emc-insert-inv-prob", between(0, math.MaxUint32))
	keyVLANLimit      = declare(switchConfig, "vlan-limit", between(0, math.MaxInt32))
	keyFlowLimit      = declare(switchConfig, "flow-limit", between(1, megaflow.MostFlows))
	keyMaxIdle        = declare(switchConfig, "max-idle", between(1, math.MaxInt32))
	keyRestoreWait    = declare(switchConfig, "flow-restore-wait", boolean)
	keyBundleTimeout  = declare(switchConfig, "bundle-idle-timeout", between(0, math.MaxInt32))
	keyStatsInterval  = declare(switchConfig, "stats-update-interval", between(0, math.MaxInt32))
)

// The settings of bridges and controllers.
var (
	keyBridgeMAC           = declare(bridgeConfig, "hwaddr", unicastMAC)
	keyDatapathID          = declare(bridgeConfig, "datapath-id", datapathID)
	keyDescription         = declare(bridgeConfig, "dp-desc", anyText)
	keySerial              = declare(bridgeConfig, "dp-sn", anyText)
	keyQueueSize           = declare(bridgeConfig, "controller-queue-size", between(1, 512))
	keyBarrierTransactions = declare(controllerConfig, "barrier-transactions", boolean)
	keyControllerDSCP      = declare(controllerConfig, "dscp", between(0, 63))
)

// The settings of interfaces and their policers.
var (
	keyPeer          = declare(interfaceOptions, "peer", anyText, patchType)
	keyDevargs       = declare(interfaceOptions, "dpdk-devargs", anyText, "dpdk")
	keyRxQueues      = declare(interfaceOptions, "n_rxq", between(1, maxQueues), "dpdk", "afxdp", "afxdp-nonpmd")
	keyRxDescriptors = declare(interfaceOptions, "n_rxq_desc", between(1, math.MaxUint16), "dpdk")
	keyTxDescriptors = declare(interfaceOptions, "n_txq_desc", between(1, math.MaxUint16), "dpdk")
	keyRxPause       = declare(interfaceOptions, "rx-flow-ctrl", boolean, "dpdk")
	keyTxPause       = declare(interfaceOptions, "tx-flow-ctrl", boolean, "dpdk")
	keyPauseAutoneg  = declare(interfaceOptions, "flow-ctrl-autoneg", boolean, "dpdk")
	keyXDPMode       = declare(interfaceOptions, "xdp-mode", oneOf(bestXDPMode, "native-with-zerocopy", "native", "generic"), "afxdp", "afxdp-nonpmd")
	keyNeedWakeup    = declare(interfaceOptions, "use-need-wakeup", boolean, "afxdp", "afxdp-nonpmd")
	keyVhostPath     = declare(interfaceOptions, "vhost-server-path", anyText, "dpdkvhostuserclient")
	keyAffinity      = declare(interfaceConfig, "pmd-rxq-affinity", queueAffinity)
)

func init() {
	declare(managerConfig, "dscp", between(0, 63)) // the database's server reads it

	moot(switchConfig, "one thread handles misses and revalidates only what a change touches",
		"n-handler-threads", "n-revalidator-threads", "max-revalidator", "min-revalidate-pps")
	moot(switchConfig, "buffer pools size themselves", "per-port-memory", "shared-mempool-config", "dpdk-alloc-mem")
	moot(switchConfig, "large TCP segments are always carried", "userspace-tso-enable")
	moot(switchConfig, "there is no signature match cache", "smc-enable")
	moot(switchConfig, "every burst is sent at once", "tx-flush-interval")
	moot(switchConfig, "PMDs always keep their statistics", "pmd-perf-metrics")
	moot(switchConfig, "queues are always assigned by measured load",
		"pmd-rxq-assign", "pmd-auto-lb-load-threshold", "pmd-auto-lb-improvement-threshold")
	moot(bridgeConfig, "there is no in-band control", "disable-in-band", "in-band-queue")
	moot(interfaceOptions, "a full guest queue is never waited for", "tx-retries-max")

	unimplemented(switchConfig, "hw-offload", "n-offload-threads", "tc-policy", "offload-rebalance", "enable-statistics")
	unimplemented(interfaceOptions, "vhost-max-queue-pairs", "pcap", "rxq_pcap", "tx_pcap", "stream", "pstream", "ifindex", "numa_id")
	fixed(interfaceConfig, "tx-steering", "thread")
	fixed(interfaceConfig, "emc-enable", "true")

	// Other programs keep notes under these keys.
	for _, key := range []string{"transient", "net_uuid", "network_type", "physical_network", "segmentation_id", "tag"} {
		addRule(portConfig, key, keyRule{})
	}
}

// foreignPrefix begins the keys that ovn-controller keeps for itself.
const foreignPrefix = "ovn-"

// missingFeatures names, by table and column, what a column asks for in vain
// when it is not empty, zero or false.
var missingFeatures = map[string]map[string]string{
	bridgeTable: {
		"auto_attach": "AutoAttach",
	},
	portTable:                   {"bond_fake_iface": "a bond's fake interface"},
	interfaceTable:              {"cfm_mpid": "CFM"},
	controllerTable:             {"local_ip": "in-band control", "local_netmask": "in-band control", "local_gateway": "in-band control"},
	"Flow_Sample_Collector_Set": {"local_group_id": "local sampling"},
	// These, and local_group_id, are in the schemas of later releases of Open vSwitch.
}

// missingPrefixes names the missing features whose keys share a prefix.
var missingPrefixes = map[string]string{"cfm_": "CFM"}
