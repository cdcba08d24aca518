package vswitch

import (
	"math"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// DatabaseName is the name of the schema that describes a switch.
const DatabaseName = "Open_vSwitch"

const schemaVersion = "8.8.0"

const (
	switchTable     = "Open_vSwitch"
	bridgeTable     = "Bridge"
	portTable       = "Port"
	interfaceTable  = "Interface"
	controllerTable = "Controller"
	managerTable    = "Manager"
	qosTable        = "QoS"
	sslTable        = "SSL"
)

// Schema returns the schema of a new database: that of Open vSwitch 3.5 to 4.0, so
// that every client finds the tables and columns that it knows.
var Schema = sync.OnceValue(func() *ovsdb.Schema {
	schema, err := ovsdb.NewSchema(DatabaseName, schemaVersion, schemaTables()...)
	if err != nil {
		panic(err)
	}
	return schema
})

// columns lists, for each type, the columns that have it. A leading ~ marks an
// ephemeral column, and a leading = an immutable one.
type columns map[string]ovsdb.Type

func table(shape ovsdb.Table, declared columns) ovsdb.Table {
	for names, kind := range declared {
		for name := range strings.FieldsSeq(names) {
			shape.Columns = append(shape.Columns, ovsdb.Column{
				Name: strings.TrimLeft(name, "~="), Type: kind, Ephemeral: name[0] == '~', Immutable: name[0] == '=',
			})
		}
	}
	return shape
}

func schemaTables() []ovsdb.Table {
	type shape = ovsdb.Table
	var (
		one, maybe, many, mapping = ovsdb.Scalar, ovsdb.Optional, ovsdb.Set, ovsdb.Map
		ref, span                 = ovsdb.StrongRef, ovsdb.IntegerRange
		text, number, flag        = ovsdb.Base(ovsdb.String), ovsdb.Base(ovsdb.Integer), ovsdb.Base(ovsdb.Boolean)

		atLeast  = func(low int64) ovsdb.BaseType { return span(low, math.MaxInt64) }
		words    = func(list string) ovsdb.BaseType { return ovsdb.Enum(strings.Fields(list)...) }
		u32      = span(0, math.MaxUint32)
		vlans    = many(span(0, 4095)).Sized(0, 4096)
		texts    = mapping(text, text)
		counters = mapping(text, number)
		targets  = many(text).Sized(1, ovsdb.Unlimited)
		byName   = [][]string{{"name"}}
		banding  = maybe(words("in-band out-of-band"))
	)
	return []ovsdb.Table{
		table(shape{Name: switchTable, IsRoot: true, MaxRows: 1}, columns{
			"bridges":                               many(ref(bridgeTable)),
			"datapaths":                             mapping(text, ref("Datapath")),
			"manager_options":                       many(ref(managerTable)),
			"ssl":                                   maybe(ref(sslTable)),
			"next_cfg cur_cfg":                      one(number),
			"datapath_types iface_types":            many(text),
			"dpdk_initialized":                      one(flag),
			"dpdk_version ovs_version db_version":   maybe(text),
			"system_type system_version":            maybe(text),
			"other_config external_ids ~statistics": texts,
		}),
		table(shape{Name: bridgeTable, Indexes: byName}, columns{
			"=name datapath_type datapath_version": one(text),
			"~datapath_id":                         maybe(text),
			"ports":                                many(ref(portTable)),
			"controller":                           many(ref(controllerTable)),
			"mirrors":                              many(ref("Mirror")),
			"flow_tables":                          mapping(span(0, 254), ref("Flow_Table")),
			"netflow":                              maybe(ref("NetFlow")),
			"sflow":                                maybe(ref("sFlow")),
			"ipfix":                                maybe(ref("IPFIX")),
			"auto_attach":                          maybe(ref("AutoAttach")),
			"protocols":                            many(words("OpenFlow10 OpenFlow11 OpenFlow12 OpenFlow13 OpenFlow14 OpenFlow15")),
			"fail_mode":                            maybe(words("secure standalone")),
			"flood_vlans":                          vlans,

			"mcast_snooping_enable stp_enable rstp_enable":   one(flag),
			"other_config external_ids ~status ~rstp_status": texts,
		}),
		table(shape{Name: portTable, Indexes: byName}, columns{
			"=name":                       one(text),
			"interfaces":                  many(ref(interfaceTable)).Sized(1, ovsdb.Unlimited),
			"qos":                         maybe(ref(qosTable)),
			"tag":                         maybe(span(0, 4095)),
			"trunks cvlans":               vlans,
			"vlan_mode":                   maybe(words("access trunk native-tagged native-untagged dot1q-tunnel")),
			"bond_mode":                   maybe(words("active-backup balance-slb balance-tcp")),
			"lacp":                        maybe(words("off passive active")),
			"bond_updelay bond_downdelay": one(number),
			"mac bond_active_slave":       maybe(text),

			"protected fake_bridge bond_fake_iface":          one(flag),
			"~statistics ~rstp_statistics":                   counters,
			"other_config external_ids ~status ~rstp_status": texts,
		}),
		table(shape{Name: interfaceTable, Indexes: byName}, columns{
			"=name type":            one(text),
			"mac ~mac_in_use error": maybe(text),
			"ofport_request":        maybe(span(1, maxOfport)),
			"mtu_request":           maybe(atLeast(1)),
			"~ifindex":              maybe(u32),
			"~duplex":               maybe(words("half full")),
			"~statistics":           counters,
			"~cfm_remote_mpids":     many(number),
			"~cfm_fault_status":     many(text),
			"~cfm_health":           maybe(span(0, 100)),

			"ingress_policing_rate ingress_policing_burst":                   one(atLeast(0)),
			"ingress_policing_kpkts_rate ingress_policing_kpkts_burst":       one(atLeast(0)),
			"ofport ~mtu ~link_speed ~link_resets cfm_mpid cfm_flap_count":   maybe(number),
			"~admin_state ~link_state ~cfm_remote_opstate":                   maybe(words("down up")),
			"~lacp_current ~cfm_fault":                                       maybe(flag),
			"options bfd lldp other_config external_ids ~status ~bfd_status": texts,
		}),
		table(shape{Name: controllerTable}, columns{
			"target":                               one(text),
			"type":                                 maybe(words("primary service")),
			"connection_mode":                      banding,
			"local_ip local_netmask local_gateway": maybe(text),
			"max_backoff":                          maybe(atLeast(1000)),
			"inactivity_probe":                     maybe(number),
			"enable_async_messages":                maybe(flag),
			"controller_queue_size":                maybe(span(1, 512)),
			"controller_rate_limit":                maybe(atLeast(100)),
			"controller_burst_limit":               maybe(atLeast(25)),
			"~is_connected":                        one(flag),
			"~role":                                maybe(words("master slave other")),
			"other_config external_ids ~status":    texts,
		}),
		table(shape{Name: managerTable, Indexes: [][]string{{"target"}}}, columns{
			"target":                            one(text),
			"connection_mode":                   banding,
			"max_backoff":                       maybe(atLeast(1000)),
			"inactivity_probe":                  maybe(number),
			"~is_connected":                     one(flag),
			"other_config external_ids ~status": texts,
		}),
		table(shape{Name: sslTable, MaxRows: 1}, columns{
			"private_key certificate ca_cert": one(text), "bootstrap_ca_cert": one(flag), "external_ids": texts,
		}),
		table(shape{Name: "Flow_Table"}, columns{
			"name":            maybe(text),
			"flow_limit":      maybe(atLeast(0)),
			"overflow_policy": maybe(words("evict refuse")),
			"groups":          many(text),
			"prefixes":        many(text).Sized(0, 4),
			"external_ids":    texts,
		}),
		table(shape{Name: "Mirror"}, columns{
			"name":                            one(text),
			"select_all":                      one(flag),
			"select_src_port select_dst_port": many(ovsdb.WeakRef(portTable)),
			"select_vlan":                     vlans,
			"output_port":                     maybe(ovsdb.WeakRef(portTable)),
			"output_vlan":                     maybe(span(1, 4095)),
			"filter":                          maybe(text),
			"snaplen":                         maybe(span(14, 65535)),
			"~statistics":                     counters,
			"external_ids":                    texts,
		}),
		table(shape{Name: qosTable, IsRoot: true}, columns{
			"type": one(text), "queues": mapping(u32, ref(queueTable)), "other_config external_ids": texts,
		}),
		table(shape{Name: queueTable, IsRoot: true}, columns{"dscp": maybe(span(0, 63)), "other_config external_ids": texts}),
		table(shape{Name: "Datapath"}, columns{
			"datapath_version": one(text), "ct_zones": mapping(span(0, 65535), ref("CT_Zone")), "ct_zone_default_limit": maybe(u32),
			"capabilities external_ids": texts,
		}),
		table(shape{Name: "CT_Zone"}, columns{"timeout_policy": maybe(ref("CT_Timeout_Policy")), "limit": maybe(u32), "external_ids": texts}),
		table(shape{Name: "CT_Timeout_Policy"}, columns{
			"timeouts": mapping(words(`icmp_first icmp_reply udp_first udp_single udp_multiple tcp_syn_sent tcp_syn_sent2 tcp_syn_recv
				tcp_established tcp_retransmit tcp_unack tcp_fin_wait tcp_close_wait tcp_last_ack tcp_time_wait tcp_close`), u32),
			"external_ids": texts,
		}),
		table(shape{Name: "NetFlow"}, columns{
			"targets": targets, "engine_type engine_id": maybe(span(0, 255)), "add_id_to_interface": one(flag),
			"active_timeout": one(atLeast(-1)), "external_ids": texts,
		}),
		table(shape{Name: "sFlow"}, columns{
			"targets": targets, "agent": maybe(text), "header polling sampling": maybe(number), "external_ids": texts,
		}),
		table(shape{Name: "IPFIX"}, columns{
			"targets": many(text), "sampling": maybe(span(1, math.MaxUint32)), "cache_active_timeout": maybe(span(0, 4200)),
			"cache_max_flows obs_domain_id obs_point_id": maybe(u32), "stats_interval template_interval": maybe(span(1, 3600)),
			"other_config external_ids": texts,
		}),
		table(shape{Name: "Flow_Sample_Collector_Set", IsRoot: true, Indexes: [][]string{{"id", "bridge"}}}, columns{
			"id": one(u32), "bridge": one(ref(bridgeTable)), "ipfix": maybe(ref("IPFIX")), "local_group_id": maybe(u32), "external_ids": texts,
		}),
		// This is stored for the sake of clients, and refused where a bridge refers to it.
		table(shape{Name: "AutoAttach"}, columns{
			"system_name system_description": one(text), "mappings": mapping(span(0, 1<<24-1), span(0, 4095)),
		}),
	}
}
