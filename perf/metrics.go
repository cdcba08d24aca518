package perf

import (
	"math"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/sampling"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

type (
	port       = *vswitch.InterfaceState
	bridge     = ofproto.BridgeStatistics
	controller = ofproto.ControllerStatistics
	tally      = ofproto.TransactionStats
)

func newScope[T any](each func(*Snapshot, func(T, ...string)), labels ...string) scope[T] {
	return scope[T]{labels, each}
}

func eachPort(s *Snapshot, visit func(port, ...string)) {
	for i := range s.Interfaces {
		visit(&s.Interfaces[i], s.Interfaces[i].Bridge, s.Interfaces[i].Name)
	}
}

// where narrows a scope.
func (sc scope[T]) where(keep func(T) bool) scope[T] {
	return newScope(func(s *Snapshot, visit func(T, ...string)) {
		sc.each(s, func(item T, labels ...string) {
			if keep(item) {
				visit(item, labels...)
			}
		})
	}, sc.labels...)
}

var (
	daemon = newScope(func(s *Snapshot, visit func(*Snapshot, ...string)) { visit(s) })
	builds = newScope(func(s *Snapshot, visit func(int, ...string)) { visit(1, s.Version) }, "version")
	// running holds what only a forwarder that answers can tell.
	running = daemon.where(func(s *Snapshot) bool { return len(s.Workers) > 0 && s.ForwarderError == "" })

	workers = newScope(func(s *Snapshot, visit func(*Worker, ...string)) {
		for i := range s.Workers {
			visit(&s.Workers[i], s.Workers[i].Name())
		}
	}, "core")
	pmds   = workers.where(func(w *Worker) bool { return w.IsPMD })
	queues = newScope(func(s *Snapshot, visit func(Queue, ...string)) {
		workers.each(s, func(w *Worker, _ ...string) {
			core := w.Name()
			for _, q := range w.Queues {
				visit(q, q.Interface, strconv.Itoa(q.Queue), core)
			}
		})
	}, "interface", "queue", "core")

	ports     = newScope(eachPort, "bridge", "interface")
	openPorts = ports.where(func(p port) bool { return p.OFPort != 0 })
	devices   = ports.where(func(p port) bool { return p.Device != datapath.NoPort })
	portInfos = newScope(func(s *Snapshot, visit func(port, ...string)) {
		eachPort(s, func(p port, labels ...string) { visit(p, append(labels, p.Type)...) })
	}, "bridge", "interface", "type")
	portDrops = newScope(func(s *Snapshot, visit func(uint64, ...string)) {
		eachPort(s, func(p port, _ ...string) {
			for reason, count := range p.Drops {
				visit(count, p.Bridge, p.Name, reason)
			}
		})
	}, "bridge", "interface", "reason")
	drops = newScope(func(s *Snapshot, visit func(uint64, ...string)) {
		for reason := range datapath.NumDropReasons {
			visit(s.Drops[reason.String()], reason.String())
		}
	}, "reason")

	bridges = newScope(func(s *Snapshot, visit func(bridge, ...string)) {
		for _, b := range s.SlowPath.Bridges {
			visit(b, b.Name)
		}
	}, "bridge")
	exporters = newScope(func(s *Snapshot, visit func(sampling.Status, ...string)) {
		for _, x := range s.Exporters {
			visit(x, x.Bridge, x.Name)
		}
	}, "bridge", "exporter")
	controllers = newScope(func(s *Snapshot, visit func(controller, ...string)) {
		for _, b := range s.SlowPath.Bridges {
			for _, c := range b.Controllers {
				visit(c, b.Name, c.Target)
			}
		}
	}, "bridge", "target")
	residents = newScope(func(s *Snapshot, visit func(residence.Status, ...string)) {
		for _, t := range s.SlowPath.Residents {
			if t.InForwarder() {
				visit(t, t.Bridge, strconv.Itoa(int(t.Table)))
			}
		}
	}, "bridge", "table")
	transactions = newScope(func(s *Snapshot, visit func(*tally, ...string)) { visit(&s.SlowPath.Transactions) })
	refusals     = newScope(func(s *Snapshot, visit func(uint64, ...string)) {
		running.each(s, func(s *Snapshot, _ ...string) {
			visit(s.Conntrack.TableFull, "table_full")
			visit(s.Conntrack.ZoneFull, "zone_full")
			visit(s.Conntrack.NATFull, "nat_full")
			visit(s.Conntrack.Clashes, "clash")
		})
	}, "reason")
	pools = newScope(func(s *Snapshot, visit func(datapath.PoolStatus, ...string)) {
		for _, p := range s.Pools {
			visit(p, strconv.Itoa(p.Number), strconv.Itoa(p.Node))
		}
	}, "pool", "node")
	hugePools = newScope(func(s *Snapshot, visit func(hugepages.Pool, ...string)) {
		for _, p := range s.HugePages {
			visit(p, strconv.Itoa(p.Node), p.PageSize.String())
		}
	}, "node", "size")
	databases = newScope(func(s *Snapshot, visit func(Database, ...string)) {
		for _, db := range s.Databases {
			visit(db, db.Name)
		}
	}, "database")
)

func itself[N number](n N) N { return n }

func seconds(nanos uint64) float64 { return time.Duration(nanos).Seconds() }

func truth(b bool) int {
	if b {
		return 1
	}
	return 0
}

func missWaitBound(class int) float64 {
	if class == len(Worker{}.MissWaits)-1 {
		return math.Inf(1)
	}
	return datapath.MissWaitBound(class).Seconds()
}

// metrics is the one table of metrics. A name that ends in _total is a counter's.
var metrics = []*metric{
	define(builds, "build_info", "Always 1.", itself[int]),
	define(daemon, "forwarder_up", "Whether the forwarder answers.", func(s *Snapshot) int { return truth(len(s.Workers) > 0 && s.ForwarderError == "") }),
	define(daemon, "received_packets_total", "Packets taken from devices.", func(s *Snapshot) uint64 { return s.Rx.Packets }),
	define(daemon, "sent_packets_total", "Packets given to devices.", func(s *Snapshot) uint64 { return s.Tx.Packets }),
	define(daemon, "from_control_packets_total", "Packets that the control process made.", func(s *Snapshot) uint64 { return s.FromControl }),
	define(daemon, "to_control_packets_total", "Packets given to the control process.", func(s *Snapshot) uint64 { return s.ToControl }),
	define(drops, "dropped_packets_total", "Packets dropped anywhere in the switch.", itself[uint64]),

	define(pmds, "pmd_busy_seconds_total", "Time spent in rounds of polling that moved packets.", func(w *Worker) float64 { return seconds(w.BusyNanos) }),
	define(pmds, "pmd_idle_seconds_total", "Time spent in other rounds, or asleep.", func(w *Worker) float64 { return seconds(w.IdleNanos) }),
	define(pmds, "pmd_sleep_seconds_total", "The part of the idle time that was spent asleep.", func(w *Worker) float64 { return seconds(w.SleepNanos) }),
	define(pmds, "pmd_longest_poll_gap_seconds", "The longest recent time between two polls of a queue.", func(w *Worker) float64 { return seconds(w.LongestGapNanos) }),
	define(workers, "pmd_packets_total", "Packets that the worker received.", func(w *Worker) uint64 { return w.Packets }),
	define(workers, "pmd_recirculations_total", "Further lookups of the same packets.", func(w *Worker) uint64 { return w.Recirculations }),
	define(workers, "pmd_emc_hits_total", "Lookups that the exact-match cache answered.", func(w *Worker) uint64 { return w.EMCHits }),
	define(workers, "pmd_dpcls_hits_total", "Lookups that the megaflow classifier answered.", func(w *Worker) uint64 { return w.DpclsHits }),
	define(workers, "pmd_subtable_visits_total", "Subtables that the classifier searched.", func(w *Worker) uint64 { return w.SubtableVisits }),
	define(workers, "pmd_misses_total", "Lookups that went to the slow path.", func(w *Worker) uint64 { return w.Misses }),
	define(workers, "pmd_injected_packets_total", "Packets that the control process made and sent.", func(w *Worker) uint64 { return w.Injected }),
	define(workers, "pmd_upcalls_total", "Packets given to the control process, as for a controller.", func(w *Worker) uint64 { return w.Upcalls }),
	histogram(workers, "pmd_burst_packets", "Packets in each received burst.", func(class int) float64 { return float64(int(1) << class) },
		func(w *Worker) ([]uint64, float64) { return w.BurstSizes[:], float64(w.Packets) }),
	histogram(workers, "pmd_miss_duration_seconds", "How long packets were parked for the slow path.", missWaitBound,
		func(w *Worker) ([]uint64, float64) { return w.MissWaits[:], seconds(w.MissWaitNanos) }),

	define(portInfos, "interface_failed", "Whether the interface could not be opened.", func(p port) int { return truth(p.OFPort == 0) }),
	define(ports, "interface_link_up", "Whether the interface has a link.", func(p port) int { return truth(p.LinkUp) }),
	define(openPorts, "interface_received_packets_total", "Packets received.", func(p port) uint64 { return p.RxPackets }),
	define(openPorts, "interface_received_bytes_total", "Bytes received.", func(p port) uint64 { return p.RxBytes }),
	define(openPorts, "interface_sent_packets_total", "Packets sent.", func(p port) uint64 { return p.TxPackets }),
	define(openPorts, "interface_sent_bytes_total", "Bytes sent.", func(p port) uint64 { return p.TxBytes }),
	define(portDrops, "interface_dropped_packets_total", "Packets dropped. A series appears with its first drop.", itself[uint64]),
	define(ports, "interface_faults_total", "Times that the device stopped, was reset or was removed.", func(p port) uint64 { return p.DeviceFaults }),
	define(egressQueues, "egress_queue_sent_packets_total", "Packets that left by a queue of a port's QoS.", func(q *vswitch.QueueState) uint64 { return q.Sent.Packets }),
	define(egressQueues, "egress_queue_sent_bytes_total", "Bytes that left by it.", func(q *vswitch.QueueState) uint64 { return q.Sent.Bytes }),
	define(egressQueues, "egress_queue_dropped_packets_total", "Packets that it dropped.", func(q *vswitch.QueueState) uint64 { return q.Dropped }),
	define(devices, "interface_missed_packets_total", "Packets that the device lost before the switch could take them.", func(p port) uint64 { return p.DeviceDrops }),
	define(devices, "interface_errors_total", "Receive and transmit errors that the device reports.", func(p port) uint64 { return p.RxErrors + p.TxErrors }),
	define(queues, "queue_received_packets_total", "Packets taken from a polled receive queue.", func(q Queue) uint64 { return q.Packets }),
	define(queues, "queue_load_ratio", "The share of a core that the queue took lately.", func(q Queue) float64 { return q.Load }),

	define(sockets, "tunnel_socket_failed", "Whether a socket that tunnels need could not be opened.", func(k socket) int { return truth(k.Error != "") }),
	define(sockets, "tunnel_socket_received_packets_total", "Packets that it took from the kernel.", func(k socket) uint64 { return k.Rx.Packets }),
	define(sockets, "tunnel_socket_sent_packets_total", "Packets that it gave to the kernel.", func(k socket) uint64 { return k.Tx.Packets }),
	define(sockets, "tunnel_socket_missed_packets_total", "Packets that it lost before the switch could take them.", func(k socket) uint64 { return k.Missed }),
	define(socketDrops, "tunnel_socket_dropped_packets_total", "Packets dropped on their way from or to it.", itself[uint64]),

	define(residents, "resident_table_rules", "Rules of a table that the forwarder searches itself.", func(t residence.Status) int { return t.Rules }),
	define(residents, "resident_table_bytes", "The shared memory that they take.", func(t residence.Status) int { return t.Bytes }),
	define(residents, "resident_table_searches_total", "Packets that searched it.", func(t residence.Status) uint64 { return t.Hits }),

	define(daemon, "megaflows", "Megaflows in the cache.", func(s *Snapshot) int { return s.SlowPath.Cache.Flows }),
	define(daemon, "megaflow_limit", "The most megaflows that are cached.", func(s *Snapshot) int { return s.SlowPath.MegaflowLimit }),
	define(daemon, "megaflow_masks", "Distinct masks among the megaflows.", func(s *Snapshot) int { return s.SlowPath.Cache.Masks }),
	define(daemon, "megaflow_uncached_misses_total", "Misses that left no megaflow.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Uncached }),
	define(daemon, "megaflow_revalidations_total", "Megaflows translated again after a change.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Revalidated }),
	define(daemon, "megaflow_replacements_total", "Revalidations that changed or removed the megaflow.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Replaced }),
	define(daemon, "megaflow_generations_total", "Recirculation IDs renewed, so that no packet saw a part of a transaction.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Generations }),
	define(daemon, "megaflow_shared_translations_total", "Translations that ran in batches on several cores.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Shared }),
	define(daemon, "megaflow_expirations_total", "Megaflows removed for being idle.", func(s *Snapshot) uint64 { return s.SlowPath.Cache.Expired }),

	define(bfdPorts, "interface_bfd_forwarding", "Whether BFD lets the interface carry traffic.", func(p port) int { return truth(p.BFD.Forwarding) }),
	define(bfdPorts, "interface_bfd_flaps_total", "Changes of that.", func(p port) uint64 { return p.BFD.Flaps }),
	define(treePorts, "interface_stp_forwarding", "Whether STP or RSTP lets the interface forward.", func(p port) int { return truth(p.Tree.Forwarding) }),
	define(treePorts, "interface_stp_sent_bpdus_total", "BPDUs sent, as of the last update of statistics.", func(p port) uint64 { return p.Tree.Sent }),
	define(treePorts, "interface_stp_received_bpdus_total", "BPDUs received, likewise.", func(p port) uint64 { return p.Tree.Received }),
	define(treePorts, "interface_stp_bad_bpdus_total", "Malformed BPDUs, likewise.", func(p port) uint64 { return p.Tree.Errors }),
	define(lldpPorts, "interface_lldp_neighbors", "Neighbours that LLDP knows.", func(p port) int { return len(p.Neighbors) }),

	define(bridges, "openflow_flows", "Flows in the bridge's tables.", func(b bridge) int { return b.Flows }),
	define(bridges, "openflow_groups", "Groups.", func(b bridge) int { return b.Groups }),
	define(bridges, "openflow_meters", "Meters.", func(b bridge) int { return b.Meters }),
	define(bridges, "openflow_connections", "OpenFlow connections, those of the management socket included.", func(b bridge) int { return b.Connections }),
	define(transactions, "openflow_transactions_total", "Transactions committed.", func(t *tally) uint64 { return t.Committed }),
	define(transactions, "openflow_batches_total", "Batches in which they reached the forwarder. The difference was merged.", func(t *tally) uint64 { return t.Batches }),
	define(transactions, "openflow_changes_total", "Flows and groups that they changed.", func(t *tally) uint64 { return t.Changes }),
	define(transactions, "openflow_redundant_changes_total", "Flows and groups that they wrote to no effect.", func(t *tally) uint64 { return t.Redundant }),
	define(transactions, "openflow_duplicate_transactions_total", "Transactions that another controller had already made.", func(t *tally) uint64 { return t.Duplicates }),
	define(transactions, "openflow_adopted_transactions_total", "Transactions that one controller began and another finished.", func(t *tally) uint64 { return t.Adopted }),
	define(transactions, "openflow_dropped_transactions_total", "Transactions that were never finished.", func(t *tally) uint64 { return t.Dropped }),
	define(controllers, "controller_connected", "Whether the controller is connected.", func(c controller) int { return truth(c.Connected) }),
	define(controllers, "controller_primary", "Whether the controller has the master role.", func(c controller) int { return truth(c.Role == "master") }),

	define(exporters, "samples_total", "Packets that were sampled for sFlow or IPFIX.", func(x sampling.Status) uint64 { return x.Samples }),
	define(exporters, "sample_datagrams_total", "Datagrams sent to collectors.", func(x sampling.Status) uint64 { return x.Sent }),
	define(exporters, "sample_datagram_errors_total", "Datagrams that could not be sent, or that a collector refused.", func(x sampling.Status) uint64 { return x.Failed }),
	define(daemon, "samples_lost_total", "Samples for which a worker had no room.", func(s *Snapshot) uint64 { return s.SamplesLost }),

	define(running, "conntrack_connections", "Tracked connections.", func(s *Snapshot) uint32 { return s.Conntrack.Connections }),
	define(running, "conntrack_limit", "The most connections that are tracked.", func(s *Snapshot) uint32 { return s.ConntrackLimit }),
	define(running, "conntrack_created_total", "Connections committed.", func(s *Snapshot) uint64 { return s.Conntrack.Created }),
	define(running, "conntrack_expired_total", "Connections that timed out.", func(s *Snapshot) uint64 { return s.Conntrack.Expired }),
	define(running, "conntrack_evicted_total", "Connections that never got going, and gave way in a full table.", func(s *Snapshot) uint64 { return s.Conntrack.Evicted }),
	define(refusals, "conntrack_refused_total", "Connections that could not be committed.", itself[uint64]),
	define(running, "conntrack_held_fragments", "Fragments that wait for the rest of their datagrams.", func(s *Snapshot) int { return s.Conntrack.HeldFragments }),

	define(pools, "mempool_buffers", "Buffers in a DPDK pool.", func(p datapath.PoolStatus) int { return p.Buffers }),
	define(pools, "mempool_used_buffers", "Those of them in rings, in queues or in a worker's hands.", func(p datapath.PoolStatus) int { return p.InUse }),
	define(hugePools, "hugepages_bytes", "The machine's huge pages.", func(p hugepages.Pool) hugepages.Size { return p.PageSize * hugepages.Size(p.Total) }),
	define(hugePools, "hugepages_free_bytes", "Those of them that no process uses.", hugepages.Pool.FreeSize),

	define(daemon, "ovsdb_sessions", "Connections to the database server.", func(s *Snapshot) int { return s.DatabaseSessions }),
	define(databases, "ovsdb_rows", "Rows in all tables.", func(db Database) int { return db.Rows }),
	define(databases, "ovsdb_commits_total", "Commits that changed something. Transactions that share a write are one.", func(db Database) uint64 { return db.Commits }),
	define(databases, "ovsdb_file_bytes", "The size of the database's file.", func(db Database) int64 { return db.FileBytes }),
}
