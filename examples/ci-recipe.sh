#!/bin/bash
# Runs a private switch for a test, with no root, huge pages or Open vSwitch. Copy it, and replace the test at the end.
set -euo pipefail

# dpdkswitchd and the stock OVS tools all find the switch through these. DPDK keeps its own files in the last.
dir=$(mktemp -d)
export OVS_RUNDIR=$dir OVS_DBDIR=$dir XDG_RUNTIME_DIR=$dir
dpdkswitchd run &
trap 'kill $! && wait $!; rm -r "$dir"' EXIT

# eventually COMMAND... retries for half a minute, then shows why it fails.
eventually() {
    for _ in {1..300}; do "$@" &>/dev/null && return; sleep 0.1; done
    "$@"
}
eventually dpdkswitchd ctl version

# Without root there can be no kernel ports: datapath_type=dummy keeps the bridge's own port out of the kernel.
cat >"$dir/switch.yaml" <<END
other_config: {dpdk-extra: --no-pci}
bridges:
  - name: br0
    datapath_type: dummy
    fail_mode: secure
    ports:
      - {name: client, type: dummy}
      - {name: server, type: dpdk, options: {dpdk-devargs: "net_pcap0,tx_pcap=$dir/server.pcap"}}
    flows: |
      in_port=client,udp,tp_dst=53,actions=output:server
END
dpdkswitchd apply "$dir/switch.yaml"

# The test: a DNS query from the client reaches the server's capture file.
dpdkswitchd ctl netdev-dummy/receive client \
    'eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17,ttl=64,frag=no),udp(src=1024,dst=53)'
pcap_header_bytes=24
captured() { (($(stat -c %s "$dir/server.pcap") > pcap_header_bytes)); }
eventually captured
echo "the packet was forwarded"
