package spin

import (
	"runtime"
	"sync"
	"testing"
)

func TestLockExcludesMoreThreadsThanCores(t *testing.T) {
	const rounds = 20_000
	threads := 4 * runtime.NumCPU()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
	var lock Lock
	var group sync.WaitGroup
	count := 0
	for range threads {
		group.Go(func() {
			for range rounds {
				lock.Lock()
				count++
				lock.Unlock()
			}
		})
	}
	if group.Wait(); count != threads*rounds || lock.Held() {
		t.Fatalf("counted %d of %d", count, threads*rounds)
	}
}
