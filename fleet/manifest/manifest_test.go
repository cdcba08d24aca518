package manifest

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

const attachments = `managers: ["ptcp:6640"]
datapaths: {netdev: {ct_zones: {5: {timeout_policy: {timeouts: {udp_first: 7}}}}}}
flow_sample_collector_sets: [{id: 1, bridge: br0}]
connection_limits: [zone=5 limit=10]
bridges:
  - name: br0
    default_flow: false
    mirrors: [{name: m, select_all: true, output_port: a}]
    flow_tables: {0: {flow_limit: 10}}
    ports: [{name: a, ofport: 7, qos: {type: egress-policer, other_config: {cir: 1000}}}]
`

const sample = `other_config: {pmd-cpu-mask: 0x6}
bridges:
  - name: br0
    protocols: [OpenFlow13, openflow15]
    controllers: ["ptcp:6653"]
    ports:
      - eth0
      - {name: vm, type: internal, tag: 5, external_ids: {iface-id: "a: b"}}
      - name: bond0
        other_config: {lacp-time: fast}
        interfaces: [eth1, {name: eth2, mtu_request: 9000}]
    flows: |
      # first
      in_port=vm,actions=drop # why

      actions=output:"odd#name"
`

func written(t testing.TB, text string) string {
	t.Helper()
	file, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	var out bytes.Buffer
	if err := file.Write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestParse(t *testing.T) {
	file, err := Parse("f", []byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	bridge := file.Children[BridgeTable][0]
	vm, local := bridge.Children[PortTable][1], bridge.Children[PortTable][3]
	got := fmt.Sprint(file.Get("other_config"), bridge.Get("protocols"), vm.Get("tag"), vm.Children[InterfaceTable][0].Text("type"),
		local.Name, local.Children[InterfaceTable][0].Text("type"), bridge.Objects[Flow])
	for _, want := range []string{"0x6", "OpenFlow15", "5", "internalbr0internal", `{{f 14} in_port=vm,actions=drop} {{f 16} actions=output:"odd#name"}`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	want := written(t, sample)
	for name, text := range map[string]string{
		"CRLF":     strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":      "\ufeff" + sample,
		"comments": "---\n# a comment\n\n" + strings.Replace(sample, "bridges:\n", "\nbridges: # another\n\n", 1) + "\n\n",
		"written":  want,
	} {
		if got := written(t, text); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
		}
	}
	asJSON := "\ufeff{\r\n\t\"bridges\": [{\"name\": \"br0\",\r\n\t\t\"flows\": [\"actions=drop\"]}]\r\n}\r\n"
	if got, want := written(t, asJSON), written(t, "bridges: [{name: br0, flows: actions=drop}]"); got != want {
		t.Errorf("JSON: got\n%s\nwant\n%s", got, want)
	}
}

func TestMistakesNameLineCauseAndNearestWord(t *testing.T) {
	for _, test := range []struct{ old, wrong, want string }{
		{"bridges:", "bridgez:", `f:2: "bridgez" is not a key of the switch; the nearest is "bridges"`},
		{"pmd-cpu-mask", "pmd-cpu-maks", "f:1: other_config:pmd-cpu-maks=\"0x6\" is unknown; did you mean pmd-cpu-mask?"},
		{"0x6", "zz", "f:1: other_config:pmd-cpu-mask=\"zz\" is refused: use a hexadecimal mask"},
		{"OpenFlow13", "OpenFlow31", `f:4: "OpenFlow31" is not a value of protocols; the nearest is "OpenFlow1`},
		{"tag: 5", "tga: 5", `f:8: "tga" is not a key of the port; the nearest is "tag"`},
		{"tag: 5", "tag: 5000", `f:8: tag cannot be "5000"; use a whole number from 0 to 4095`},
		{"tag: 5", "tag: ", "f:8: tag has no value"},
		{"tag: 5", "trunks: ~", "f:8: trunks has no value"},
		{"tag: 5", "qos: ", "f:8: qos has no value"},
		{"tag: 5", "protected: yes", `f:8: protected cannot be "yes"; use true or false`},
		{"tag: 5", "ofport: 5, ofport_request: 6", "f:8: ofport and ofport_request"},
		{"flows: |", "flows: >", `f:12: YAML joins these lines, so the comment "# first in_port=vm`},
		{"    ports:", "    flow_tables: {300: {}}\n    ports:", `f:6: a key of flow_tables cannot be "300"; use a whole number from 0 to 254`},
		{"    protocols:", "    tag: 5\n    protocols:", `f:4: "tag" is a key of the port, not of the bridge; check its indentation`},
		{"        interfaces:", "       interfaces:", "f:11: this is not valid YAML"},
		{"      actions=output", "     actions=output", "f:16: this is not valid YAML"},
		{"name: br0", "name:\u00a0br0", "no-break space"},
		{"name: br0", "name: a/b", "f:3: the name of a bridge"},
		{"tag: 5", "tag: [1, 2]", "f:8: tag cannot have 2 values"},
		{"tag: 5", "tag: 5, tag: 6", `f:8: "tag" is given twice`},
		{"tag: 5", "mtu: 5", "f:8: a file cannot set mtu"},
		{"tag: 5", "options: {n_rxq: 2}", "it is for type dpdk or afxdp or afxdp-nonpmd, not internal"},
		{"[eth1,", "[eth0,", `f:11: the interface "eth0" is declared twice, first on line 7`},
		{"- eth0", "- {type: tap}", "f:7: every port needs a name"},
		{"    ports:", "    auto_attach: {}\n    ports:", "f:6: auto_attach is refused: AutoAttach is not implemented"},
		{"    ports:", "\tports:", "f:6: this is not valid YAML (found character that cannot start any token); indent with spaces"},
		{"bridges:", "---\nbridges:", "after its first YAML document"},
		{sample, "# nothing\n", `write "bridges: []"`},
	} {
		if _, err := Parse("f", []byte(strings.Replace(sample, test.old, test.wrong, 1))); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q: got %v, want %s", test.wrong, err, test.want)
		}
	}
}

func TestRowsOfOtherTablesReadBack(t *testing.T) {
	text := written(t, attachments)
	for _, want := range []string{"target: ptcp:6640", "udp_first: 7", "bridge: br0", "zone=5 limit=10", "default_flow: false", "output_port: a", "flow_limit: 10", `cir: "1000"`, "ofport: 7"} {
		if !strings.Contains(text, want) || written(t, text) != text {
			t.Fatalf("this lacks %s, or reads back otherwise:\n%s", want, text)
		}
	}
}

func TestFoldedTextThatSwallowsNothingKeepsItsMeaning(t *testing.T) {
	folded := "bridges:\n- name: b\n  flows: >\n    in_port=1,\n    actions=drop # as: before\n\n    actions=normal\n"
	if got := written(t, folded); !strings.HasSuffix(got, "in_port=1, actions=drop\n      actions=normal\n") {
		t.Error(got)
	}
}

func TestInventoryGivesEachSwitchItsValues(t *testing.T) {
	const inventory = `ca_cert: pki/ca.pem
values: {vni: 7}
switches:
  - {name: a.lab, target: "ssl:192.0.2.1", values: {ip: 10.0.0.1}}
  - {name: b, target: run/b, ca_cert: /ca.pem, values: {ip: 10.0.0.2, vni: 8}}
`
	const file = "external_ids: {k: '${name} ${vni} ${a.lab.ip} $${x}'}\nbridges:\n- name: b\n  flows: |\n    # ${unused}\n    ip,nw_dst=${ip},actions=drop\n"
	read := func(inventory, file string) (got string, err error) {
		list, _ := NewDocument("etc/i", []byte(inventory))
		switches, err := list.Inventory()
		document, _ := NewDocument("f", []byte(file))
		for _, entry := range switches {
			var row *Row
			if row, err = document.Read(switches.Values(&entry)); err != nil {
				break
			}
			got += fmt.Sprintln(entry.Target, entry.Keys.CACert, row.Get("external_ids"), row.Children[BridgeTable][0].Objects[Flow][0].Text)
		}
		return got, err
	}
	want := `ssl:192.0.2.1 etc/pki/ca.pem {k="a.lab 7 10.0.0.1 ${x}"} ip,nw_dst=10.0.0.1,actions=drop
etc/run/b /ca.pem {k="b 8 10.0.0.1 ${x}"} ip,nw_dst=10.0.0.2,actions=drop
`
	if got, err := read(inventory, file); got != want {
		t.Errorf("got %s, %v", got, err)
	}
	for _, test := range []struct{ old, wrong, want string }{
		{"${ip}", "${id}", `f:6: "id" is not a value of the switch "a.lab"; the nearest is "ip"`},
		{"${a.lab.ip}", "${c.ip}", `f:1: "c" is not a switch of the inventory`},
		{"${ip}", "${ip", "lacks its closing brace"},
		{"name: b, t", "name: a.lab, t", `etc/i:5: the switch "a.lab" is declared twice`},
		{"10.0.0.2", `"1\nactions=normal"`, "cannot have a line end"},
		{"ca_cert: pki", "cacert: pki", `the nearest is "ca_cert"`},
	} {
		if _, err := read(strings.Replace(inventory, test.old, test.wrong, 1), strings.Replace(file, test.old, test.wrong, 1)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q: got %v, want %s", test.wrong, err, test.want)
		}
	}
}

func TestSizeIsLimitedWithAliasesExpanded(t *testing.T) {
	text := "bridges:\n- {name: b, external_ids: {k: &big " + strings.Repeat("x", 1<<20) + "}, flows: [" + strings.Repeat("*big,", 200) + "]}"
	if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), "beyond 128 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	example, err := os.ReadFile("../../examples/switch.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(attachments)
	f.Add(string(example))
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("f", []byte(text)); err == nil {
			written(t, written(t, text))
		}
	})
}
