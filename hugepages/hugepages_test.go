package hugepages

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func fakeSysfs(t *testing.T, files map[string]string) Sysfs {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return Sysfs(root)
}

func TestPoolsAreFoundByNodeAndReserved(t *testing.T) {
	const node = "devices/system/node/node"
	sysfs := fakeSysfs(t, map[string]string{
		node + "10/hugepages/hugepages-2048kB/nr_hugepages":     "100",
		node + "10/hugepages/hugepages-2048kB/free_hugepages":   "30",
		node + "2/hugepages/hugepages-1048576kB/nr_hugepages":   "4",
		node + "2/hugepages/hugepages-1048576kB/free_hugepages": "4",
		"devices/system/cpu/cpu7/node10/cpulist":                "7",
	})
	pools, err := sysfs.Pools()
	if err != nil {
		t.Fatal(err)
	}
	for i := range pools {
		if err := pools[i].Reserve(101 * MiB); err != nil {
			t.Fatal(err)
		}
	}
	want := []Pool{{Node: 2, PageSize: GiB, Total: 4, Free: 4}, {Node: 10, PageSize: 2 * MiB, Total: 121, Free: 51}}
	if diff := cmp.Diff(want, pools, cmpopts.IgnoreUnexported(Pool{})); diff != "" {
		t.Error(diff)
	}
	if known, unknown := sysfs.NodeOfCPU(7), sysfs.NodeOfCPU(8); known != 10 || unknown != 0 {
		t.Errorf("the cores are on nodes %d and %d", known, unknown)
	}
}

func TestKernelWithoutNUMA(t *testing.T) {
	const dir = "kernel/mm/hugepages/hugepages-2048kB/"
	pools, err := fakeSysfs(t, map[string]string{dir + "nr_hugepages": "8", dir + "free_hugepages": "3"}).Pools()
	if err != nil || len(pools) != 1 || pools[0].Node != 0 || pools[0].FreeSize() != 6*MiB {
		t.Errorf("got %+v, %v", pools, err)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{"512M": 512 * MiB, "2 GiB": 2 * GiB, "2048kB": 2 * MiB, "12": 0, "-1G": 0, "1.5G": 0, "G": 0, "1MG": 0} {
		var got Size
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("Set(%q) gave %v, %v", text, got, err)
		}
	}
}

func TestDemand(t *testing.T) {
	for demand, want := range map[Demand]Size{
		{MTU: 1500}: 128 * MiB,
		{MTU: 1500, NICs: 2, RxQueues: 4, PMDs: 4}: 384 * MiB,
		{MTU: 9000, NICs: 2, RxQueues: 4, PMDs: 4}: 1344 * MiB,
	} {
		if got := demand.Size(); got != want {
			t.Errorf("%+v needs %v, want %v", demand, got, want)
		}
	}
}
