package ovsdb

import (
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

func checkOrder[T int64 | float64 | string](t *testing.T, sorted ...T) {
	t.Helper()
	reversed := slices.Concat(sorted, sorted)
	slices.Reverse(reversed)
	if got := Keys[T](Of(reversed...)); !slices.Equal(got, sorted) {
		t.Errorf("got %v, want %v", got, sorted)
	}
}

func TestPackingKeepsOrderAndValue(t *testing.T) {
	checkOrder[int64](t, math.MinInt64, -256, -1, 0, 1, 255, math.MaxInt64)
	checkOrder(t, -math.MaxFloat64, -1.5, -math.SmallestNonzeroFloat64, 0, 0.1, 3, math.MaxFloat64)
	checkOrder(t, "", "\x01", "a", "a\x01", "ab", "é")
	if got, _ := First[string](Of("a\x00b\xff")); got != "a\uFFFDb\uFFFD" {
		t.Errorf("a string that OVSDB cannot hold became %q", got)
	}
}

// checkAgainstGoMaps edits large maps a little, which is where the shortcuts apply.
func checkAgainstGoMaps[K int64 | string](t *testing.T, key func(int) K) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		random := func(n int) map[K]int64 {
			m := map[K]int64{}
			for range rng.IntN(n) {
				m[key(rng.IntN(400))] = rng.Int64N(2)
			}
			return m
		}
		base, edits := random(600), random(6)
		inserted, deleted, replaced := maps.Clone(edits), maps.Clone(base), maps.Clone(base)
		maps.Copy(inserted, base)
		maps.Copy(replaced, edits)
		maps.DeleteFunc(deleted, func(k K, v int64) bool { edit, ok := edits[k]; return ok && edit == v })
		column := &Column{Type: Map(Base(typeOf[K]()), Base(Integer)), shape: MapOf(base).shape}
		for mutator, want := range map[string]map[K]int64{"insert": inserted, "delete": deleted} {
			if got, _ := (&mutation{column, mutator, MapOf(edits)}).apply(MapOf(base)); !maps.Equal(Pairs[K, int64](got), want) {
				t.Fatalf("seed %d: %s gave %v, want %v", seed, mutator, got, want)
			}
		}
		if added, removed := MapOf(deleted).Changes(MapOf(base)); added.Len() != 0 || removed.Len() != len(base)-len(deleted) ||
			MapOf(base).count(MapOf(edits)) != removed.Len() {
			t.Fatalf("seed %d: deleting %v added %v and removed %v", seed, edits, added, removed)
		}
		diff := column.Diff(&Row{fields: []string{MapOf(deleted).packed}}, &Row{fields: []string{MapOf(replaced).packed}})
		json, _ := jsonrpc.Parse(diff.AppendJSON(nil))
		if got, err := new(datumParser).applyDiff(column, MapOf(deleted), json); err != nil || !got.Equal(MapOf(replaced)) {
			t.Fatalf("seed %d: applying the difference %v gave %v, %v", seed, diff, got, err)
		}
	}
}

func TestDatumAgreesWithGoMaps(t *testing.T) {
	checkAgainstGoMaps(t, func(n int) int64 { return int64(n - 200) })
	checkAgainstGoMaps(t, func(n int) string { return big.NewInt(int64(n)).Text(3) })
}

func TestIntegerArithmeticAgreesWithBigInt(t *testing.T) {
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -1 << 32, -2, -1, 0, 1, 2, 1 << 31, 1 << 32, math.MaxInt64}
	for operator, exact := range map[byte]func(z, x, y *big.Int) *big.Int{
		'+': (*big.Int).Add, '-': (*big.Int).Sub, '*': (*big.Int).Mul, '/': (*big.Int).Quo,
	} {
		for _, x := range edges {
			for _, y := range edges {
				if operator == '/' && y == 0 {
					continue
				}
				want := exact(new(big.Int), big.NewInt(x), big.NewInt(y))
				if got, ok := calculateInteger(x, operator, y); ok != want.IsInt64() || ok && got != want.Int64() {
					t.Errorf("%d %c %d = %d, %t; want %v", x, operator, y, got, ok, want)
				}
			}
		}
	}
}
