// Package hugepages finds, sizes and reserves huge pages by NUMA node.
//
// It keeps no state: every answer is read from sysfs when it is asked for.
package hugepages

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Sysfs is where the kernel's sysfs is mounted.
type Sysfs string

// System is this machine's sysfs.
const System Sysfs = "/sys"

// Pool is the huge pages of one size on one NUMA node.
type Pool struct {
	Node        int
	PageSize    Size
	Total, Free int

	dir string
}

// FreeSize returns how much memory the free pages hold.
func (p Pool) FreeSize() Size { return Size(p.Free) * p.PageSize }

// Pools lists the machine's pools, also the empty ones, by node and page size.
func (s Sysfs) Pools() ([]Pool, error) {
	dirs, _ := filepath.Glob(string(s) + "/devices/system/node/node*/hugepages/hugepages-*kB") // the pattern is valid
	if len(dirs) == 0 {                                                                        // a kernel without NUMA
		dirs, _ = filepath.Glob(string(s) + "/kernel/mm/hugepages/hugepages-*kB")
	}
	pools := make([]Pool, len(dirs))
	for i, dir := range dirs {
		total, err1 := readCount(dir, "nr_hugepages")
		free, err2 := readCount(dir, "free_hugepages")
		if err := errors.Join(err1, err2); err != nil {
			return nil, fmt.Errorf("count huge pages: %w", err)
		}
		pools[i] = Pool{
			Node:     numberIn(filepath.Dir(filepath.Dir(dir)), "node%d"),
			PageSize: Size(numberIn(dir, "hugepages-%dkB")) * KiB,
			Total:    total, Free: free, dir: dir,
		}
	}
	slices.SortFunc(pools, func(a, b Pool) int { return cmp.Or(a.Node-b.Node, cmp.Compare(a.PageSize, b.PageSize)) })
	return pools, nil
}

// Reserve grows the pool until its free pages hold size. It never shrinks it.
func (p *Pool) Reserve(size Size) error {
	missing := int((size+p.PageSize-1)/p.PageSize) - p.Free
	if missing <= 0 {
		return nil
	}
	want := p.Total + missing
	err := os.WriteFile(filepath.Join(p.dir, "nr_hugepages"), []byte(strconv.Itoa(want)), 0)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("reserving huge pages needs root: %w", err)
	} else if err != nil {
		return fmt.Errorf("reserve huge pages: %w", err)
	}
	got, err := readCount(p.dir, "nr_hugepages")
	if err != nil {
		return fmt.Errorf("count huge pages: %w", err)
	}
	p.Total, p.Free = got, p.Free+got-p.Total
	if got < want {
		return fmt.Errorf("NUMA node %d found room for only %d of %d pages of %v; free some memory, or boot with hugepagesz=%dK hugepages=%d",
			p.Node, got, want, p.PageSize, p.PageSize/KiB, want)
	}
	return nil
}

// NodeOfCPU returns the NUMA node of a core, or 0 if the kernel names none.
func NodeOfCPU(cpu int) int { return System.NodeOfCPU(cpu) }

// NodeOfCPU returns the NUMA node of a core, or 0 if the kernel names none.
func (s Sysfs) NodeOfCPU(cpu int) int {
	links, _ := filepath.Glob(fmt.Sprintf("%s/devices/system/cpu/cpu%d/node[0-9]*", s, cpu)) // the pattern is valid
	if len(links) == 0 {
		return 0
	}
	return numberIn(links[0], "node%d")
}

// numberIn scans the last element of path, and returns 0 if it does not fit the format.
func numberIn(path, format string) (n int) {
	_, _ = fmt.Sscanf(filepath.Base(path), format, &n)
	return n
}

func readCount(dir, name string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// Usable reports whether this process can get a page of the pool's size. A
// container's limit may forbid that although pages are free.
func (p Pool) Usable() bool {
	size := bits.TrailingZeros64(uint64(p.PageSize)) << unix.MAP_HUGE_SHIFT
	page, err := unix.Mmap(-1, 0, int(p.PageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_POPULATE|size)
	if err != nil {
		return false
	}
	// A write would raise SIGBUS if the page is refused; the kernel's own gives an error.
	_, err = unix.Getrandom(page[:1], unix.GRND_NONBLOCK)
	return unix.Munmap(page) == nil && !errors.Is(err, unix.EFAULT)
}
