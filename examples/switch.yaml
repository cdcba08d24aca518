# A switch for "dpdkswitchd apply" or "dpdkswitchd run --config".
# Its ports are TAP devices, so it needs root but no NIC; docs/apply.md explains the keys.
bridges:
  - name: br0
    fail_mode: secure
    ports:
      - name: uplink
        type: dpdk
        options:
          dpdk-devargs: net_tap0,iface=uplink # or a PCI address, such as 0000:01:00.0
      - name: web0
        type: internal
        external_ids: {iface-id: web}
    meters:
      - meter=1 kbps bands=type=drop rate=100000
    flows: |
      # The web server may be reached on port 443 only, and may send 100 Mbit/s.
      priority=20,in_port=uplink,arp,actions=output:web
      priority=20,in_port=uplink,tcp,tp_dst=443,actions=output:web
      priority=10,in_port=web,actions=meter:1,output:uplink
