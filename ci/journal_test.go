package ci

import (
	"encoding/hex"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// Each folder in storedJournals is what one version left after programJournal and a crash.
// None is ever changed. TestStoreAJournal adds one.
const storedJournals = "testdata/journals"

var storeJournal = flag.String("store-journal", "", "store a journal in this new folder of "+storedJournals)

// programJournal brings a switch to a state that takes every kind of record, with the flows and groups in a folder.
func programJournal(s *harness.Switch, folder string) {
	s.AddBridge("gone", "datapath_type=dummy")
	s.AddBridge("br1", "datapath_type=dummy")
	s.AddPort("br1", "p1", 1, "type=dummy")
	s.AddPort("br1", "p2", 2, "type=dummy")
	s.Vsctl(strings.Fields("del-br gone -- --id=@p get Port p2 -- --id=@m create Mirror name=m select_all=true output_port=@p -- set Bridge br1 mirrors=@m")...)
	for _, command := range []string{
		"add-tlv-map br1 {class=3,type=4,len=12}->tun_metadata1,{class=1,type=2,len=4}->tun_metadata0",
		"add-meter br1 meter=1,kbps,band=type=drop,rate=1000", "add-meter br1 meter=3,kbps,band=type=drop,rate=1", "del-meter br1 meter=3",
		"add-meter br1 meter=2,pktps,burst,stats,band=type=drop,rate=10,burst_size=5",
		"add-group br1 group_id=99,type=all", "del-groups br1 group_id=99",
		"mod-port br1 p2 no-packet-in", "set-frags br1 nx-match", "-O OpenFlow14 mod-table br1 7 vacancy:10,20",
		"-O OpenFlow15 add-groups br1 " + folder + "/groups.txt", "-O OpenFlow15 add-flows br1 " + folder + "/flows.txt",
		"-O OpenFlow10 add-flow br1 table=9,tcp,actions=strip_vlan,mod_tp_dst:4,enqueue:1:2,set_tunnel64:5",
		"add-group br1 group_id=50,type=all,bucket=resubmit(,61)", "add-flow br1 table=60,actions=group:50",
		"add-flow br1 table=61,actions=drop", "add-flow br1 table=62,actions=drop", "del-flows br1 table=62",
		"add-flow br1 priority=999,in_port=1,udp,actions=ct(table=60)",
	} {
		s.Ofctl(strings.Fields(command)...)
	}
	s.Appctl("netdev-dummy/receive", "p1", dummyFrame, dummyFrame)
	harness.Eventually(s.T, "two counted packets", func() bool { return strings.Contains(s.Ofctl("dump-flows", "br1", "table=61"), "n_packets=2,") })
	s.Ofctl("--strict", "mod-flows", "br1", "table=61,reset_counts,actions=drop")
	s.Appctl("revalidator/purge") // which journals the megaflows' packets
	s.Appctl("fdb/add", "br1", "p1", "7", stationMAC(9))
}

func journalledState(s *harness.Switch) (lines []string) {
	for _, command := range []string{"dump-flows --rsort", "dump-groups", "dump-group-stats", "dump-meters", "dump-table-desc", "dump-tlv-map", "get-frags"} {
		for _, version := range []string{"OpenFlow14", "OpenFlow15"} {
			text := s.Ofctl(strings.Fields("--stats -O " + version + " " + command + " br1")...)
			lines = append(lines, strings.Split(passingTime.ReplaceAllString(text, ""), "\n")...)
		}
	}
	return append(lines, s.Appctl("fdb/show", "br1"), regexp.MustCompile("NO_PACKET_IN").FindString(s.Ofctl("dump-ports-desc", "br1")))
}

// journalLinks makes the devices of br0's bond.
func journalLinks(s *harness.Switch, peer *harness.Host) {
	s.Veth("m1", peer, "m1")
	s.Veth("m2", peer, "m2")
}

func TestStoreAJournal(t *testing.T) {
	if *storeJournal == "" {
		t.Skip("needs -store-journal")
	}
	s, stock := harness.Start(t), harness.StartOVS(t)
	folder, _ := filepath.Abs(filepath.Join(storedJournals, *storeJournal))
	s.Run("mkdir", folder)
	// Flows with a timeout would be gone when the journal is opened, but for the last, which the journal's own test reads.
	flows := regexp.MustCompile(`idle_timeout=600,hard_timeout=700,`).ReplaceAllString(strings.Join(corpus.Flows("15"), "\n"), "")
	for name, text := range map[string]string{"flows.txt": flows, "groups.txt": strings.Join(corpus.Groups("15"), "\n")} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	programJournal(s, folder)
	journalLinks(s, stock.Host)
	for _, s := range []*harness.Switch{stock, s} {
		s.AddBridge("br0", "fail_mode=standalone", "mcast_snooping_enable=true")
		addBond(s, "bond_mode=balance-tcp", "lacp=active")
		s.Vsctl("set", "Interface", "m1", "bfd:enable=true", "bfd:mult=100")
	}
	waitForMembers(t, s, "enabled", "enabled")
	s.WaitFor("Interface", "m1", "bfd_status:state", "up")
	s.AddPort("br0", "p3", 3, "type=dummy")
	s.Appctl("netdev-dummy/receive", "p3", hex.EncodeToString(igmpFrame(1, 0x16, "239.1.2.3")))
	s.AddAddress("br0", "172.16.0.1/24")
	s.Appctl("ovs/route/add", "172.17.0.0/16", "br0", "172.16.0.2")
	s.Appctl("tnl/neigh/set", "br0", "172.16.0.2", stationMAC(8))
	s.AddFlows("br0", "table=5,idle_timeout=600,hard_timeout=700,actions=drop")
	time.Sleep(time.Second) // sections are journalled within 100 ms
	s.Run("cp", "conf.db", "switch.journal", folder)
	s.Run("chmod", "-R", "a+r", folder)
}

func TestStoredJournalsOpenWhole(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob(storedJournals + "/*")
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || len(folders) == 0 {
		t.Fatal(folders, err)
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			t.Parallel()
			folder, _ := filepath.Abs(folder)
			fresh, s := harness.Start(t), &harness.Switch{Host: harness.NewHost(t)}
			programJournal(fresh, folder)
			journalLinks(s, harness.NewHost(t))
			s.Run("cp", folder+"/conf.db", folder+"/switch.journal", ".")
			s.Run("sed", "-i", "1s/[^ ]*$/"+strings.TrimSpace(string(boot))+"/", "switch.journal")
			s.Launch()
			if diff := cmp.Diff(journalledState(fresh), journalledState(s)); diff != "" {
				t.Errorf("%s\n%s", diff, s.Daemon.Log())
			}
			for command, want := range map[string]string{
				"lacp/show": "m2: current attached", "bond/show": "member m2: enabled", "bfd/show m1": "Local Session State: up",
				"ovs/route/show": "172.17.0.0/16 dev br0 GW 172.16.0.2", "tnl/neigh/show": stationMAC(8),
			} {
				if shown := s.Appctl(strings.Fields(command)...); !strings.Contains(shown, want) {
					t.Errorf("%s lacks %q:\n%s", command, want, shown)
				}
			}
			harness.Eventually(t, "the mirror's counters", func() bool { return s.Get("Mirror", "m", "statistics") == fresh.Get("Mirror", "m", "statistics") })
		})
	}
}
