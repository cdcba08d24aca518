package client_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

func describe(row *ovsdb.Row) string { return fmt.Sprint(row.Text("name"), row.Texts("diet")) }

// edit inserts, changes or deletes one of a few animals.
func (z *zoo) edit(rng *rand.Rand) {
	name, diet := fmt.Sprint(rng.IntN(12)), ovsdb.Of([]string{"fruit", "leaves", "meat"}[rng.IntN(3):]...)
	c := client.New(must(z.dial(context.Background())))
	defer c.Close()
	named := client.Where("name", "==", name)
	operations := [][]client.Operation{
		{client.Delete("Animal", named)},
		{client.Delete("Animal", named), client.Insert("Animal", client.Row{"name": name, "diet": diet})},
		{client.Update("Animal", client.Row{"diet": diet}, named)},
	}
	must(c.Transact(context.Background(), Database, operations[rng.IntN(3)]...))
}

func TestSessionMissesNoChangeThroughRestarts(t *testing.T) {
	for seed := range uint64(10) {
		z, rng, ctx := openZoo(), rand.New(rand.NewPCG(seed, 0)), t.Context()
		backDoor := &zoo{db: z.db}
		backDoor.start()
		session := must(client.Connect(ctx, client.Config{Dial: z.dial, MaxBackoff: time.Millisecond}))
		monitor := must(session.Monitor(ctx, Database, map[string]client.Interest{"Animal": {}}))
		check(monitor.Filter(ctx, "Animal", client.Where("name", "!=", "0")))
		byDiet, replayed := must(monitor.Index("Animal", "diet")), map[ovsdb.UUID]string{}
		for round := range 10 {
			backDoor.edit(rng)
			z.stop()
			for range rng.IntN(6) {
				backDoor.edit(rng)
			}
			z.start()
			backDoor.edit(rng)
			var results []client.Result
			for results == nil { // a call may still meet the old connection
				results, _ = session.Transact(ctx, Database, client.Select("Animal", client.Where("name", "!=", "0")))
			}
			for _, c := range monitor.Take() {
				if was, had := replayed[c.UUID()]; had != (c.Old != nil) || had && was != describe(c.Old) {
					t.Fatalf("seed %d, round %d: a change does not follow from the last", seed, round)
				}
				if delete(replayed, c.UUID()); c.New != nil {
					replayed[c.UUID()] = describe(c.New)
				}
			}
			want, fruitEaters := map[ovsdb.UUID]string{}, 0
			for _, row := range results[0].Rows {
				if want[row.UUID()] = describe(row); slices.Contains(row.Texts("diet"), "fruit") {
					fruitEaters++
				}
			}
			if found := must(byDiet.Find("fruit")); !maps.Equal(replayed, want) || len(found) != fruitEaters || slices.Contains(found, nil) {
				t.Fatalf("seed %d, round %d: the changes give %v and the index %d rows, want %v", seed, round, replayed, len(found), want)
			}
		}
		z.stop()
		z.start()
		for must(session.Client(ctx)).Echo(ctx) != nil {
			continue
		}
		if changes := monitor.Take(); len(changes) > 0 {
			t.Errorf("a restart alone made %d changes", len(changes))
		}
		session.Close()
		z.stop()
		backDoor.stop()
	}
}

func TestProbesFindASilentServerAndSpareAnIdleOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		z := openZoo()
		defer z.stop()
		silent, idle := client.New(near), client.New(must(z.dial(t.Context())))
		for _, c := range []*client.Client{silent, idle} {
			c.Probe(time.Second)
			defer c.Close()
		}
		time.Sleep(time.Minute)
		if err := silent.Err(); err == nil || !strings.Contains(err.Error(), "did not answer a probe") || idle.Err() != nil {
			t.Errorf("got %v and %v", err, idle.Err())
		}
	})
}

type misspelt struct {
	Name string `ovsdb:"naym"`
}

type mistyped struct {
	Name int64 `ovsdb:"name"`
}

func (misspelt) Table() string { return "Animal" }
func (mistyped) Table() string { return "Animal" }

func TestMistakesAreErrors(t *testing.T) {
	z := openZoo()
	defer z.stop()
	c := client.New(must(z.dial(t.Context())))
	defer c.Close()
	monitor := must(c.Monitor(t.Context(), Database, client.Tables(mistyped{})))
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		`the nearest is "name"`:            failure(client.NewCache[misspelt](monitor)),
		"needs the type string, not int64": failure(client.NewCache[mistyped](monitor)),
		"diet of Animal is not monitored":  failure(client.NewCache[Animal](monitor)),
		"not a table of the monitor":       failure(client.NewCache[Pen](monitor)),
		"holds a value of type string":     failure(must(monitor.Index("Animal", "name")).Find(7)),
		`the nearest is "weight"`:          failure(client.Save(Animal{UUID: ovsdb.NewUUID()}, "wieght")),
		"naym":                             failure(c.Monitor(t.Context(), Database, client.Tables(misspelt{}))),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
