package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
)

const nic = "bus/pci/devices/0000:81:00.0/"

// machine makes the sysfs of a well-tuned host with two nodes of four cores, each pair of
// which is one physical core, and then applies changes. A value that begins with "->"
// makes a link, and an empty one nothing.
func machine(t *testing.T, changes map[string]string) hugepages.Sysfs {
	files := map[string]string{
		"devices/system/cpu/isolated": "1-7",
		nic + "numa_node":             "1", nic + "driver": "->../vfio-pci", nic + "iommu_group": "->../7",
	}
	for core := range 8 {
		node := fmt.Sprint("devices/system/node/node", core/4)
		files[node+"/cpulist"] = fmt.Sprintf("%d-%d", core&4, core|3)
		files[node+"/hugepages/hugepages-2048kB/nr_hugepages"], files[node+"/hugepages/hugepages-2048kB/free_hugepages"] = "512", "0"
		files[fmt.Sprintf("devices/system/cpu/cpu%d/node%d", core, core/4)] = "->node"
		files[fmt.Sprintf("devices/system/cpu/cpu%d/topology/thread_siblings_list", core)] = fmt.Sprintf("%d,%d", core&^1, core|1)
	}
	for name, content := range changes {
		files[name] = content
	}
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if target, isLink := strings.CutPrefix(content, "->"); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil && content != "" {
			err = os.WriteFile(path, []byte(content+"\n"), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return hugepages.Sysfs(root)
}

func TestHost(t *testing.T) {
	const pages0, pages1 = "devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages", "devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
	for _, c := range []struct {
		changes map[string]string
		pmds    []int
		broken  bool
		want    string // in the one finding's fix
	}{
		{nil, []int{4}, false, ""},
		{map[string]string{nic + "driver": "->mlx5_core", nic + "iommu_group": ""}, []int{4}, false, ""},
		{map[string]string{pages0: "0", pages1: "0"}, []int{4}, true, "hugepages --reserve --nics 1 &&"},
		{map[string]string{pages1: "0"}, []int{4}, false, "--node 1"},
		{map[string]string{nic + "driver": "->ixgbe"}, []int{4}, true, "--bind=vfio-pci 0000:81:00.0"},
		{map[string]string{nic + "iommu_group": ""}, []int{4}, true, "intel_iommu=on"},
		{nil, []int{2}, false, "pmd-cpu-mask=0x84"},
		{nil, []int{4, 5}, false, "pmd-cpu-mask=0x90"},
		{nil, []int{0, 4}, false, "pmd-cpu-mask=0x18"},
		{map[string]string{"devices/system/cpu/isolated": "2"}, []int{2, 4, 6}, false, "isolcpus=2,4,6 "},
		{map[string]string{"devices/system/cpu/cpu4/cpufreq/scaling_governor": "powersave"}, []int{4}, false, "echo performance"},
	} {
		host := Host{Sysfs: machine(t, c.changes), UsesDPDK: true, PMDs: c.pmds, NICs: []NIC{{"nic0", "0000:81:00.0", !c.broken}}}
		var r Report
		explained := host.Check(&r)
		if len(r.Findings) != min(len(c.want), 1) || !strings.Contains(r.String(), c.want) || (r.Problems() == 1) != c.broken || len(explained) != r.Problems() {
			t.Errorf("%v with PMDs on %v: want %q, got\n%v", c.changes, c.pmds, c.want, &r)
		}
	}
}

func TestCommandsKeepOddNamesWhole(t *testing.T) {
	for _, name := range []string{"p1", "", "a b", "it's", "$(true)", "`true`;*", "\x1b[2J\n'\\", "é\xff"} {
		command := Command("printf", "[%s]", name)
		if got, err := exec.Command("bash", "-c", command).Output(); err != nil || string(got) != "["+name+"]" || strings.ContainsAny(command, "\x1b\n") {
			t.Errorf("%q printed %q, %v", command, got, err)
		}
	}
}
