package client_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/server"
)

//go:generate go run ../cmd/ovsdbgen -package client_test -o zoo_test.go testdata/zoo.ovsschema

// zoo is a server in this process, which can be stopped and started again.
type zoo struct {
	db     *ovsdb.Database
	server atomic.Pointer[server.Server]
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func openZoo() *zoo {
	z := &zoo{db: ovsdb.New(must(ovsdb.ParseSchema(must(os.ReadFile("testdata/zoo.ovsschema")))))}
	z.start()
	return z
}

func (z *zoo) start() {
	s := server.New(server.Options{})
	check(s.AddDatabase(z.db))
	z.server.Store(s)
}

func (z *zoo) stop() { z.server.Swap(nil).Close() }

func (z *zoo) dial(context.Context) (net.Conn, error) {
	s := z.server.Load()
	if s == nil {
		return nil, net.ErrClosed
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_ = s.Serve(far)
	}()
	return near, nil
}

// A session's monitors outlast the server, and report what changed while it was away.
func ExampleSession() {
	z, ctx := openZoo(), context.Background()
	defer z.stop()
	// Across processes: client.Config{Targets: []string{"unix:zoo.sock"}}
	session := must(client.Connect(ctx, client.Config{Dial: z.dial}))
	defer session.Close()
	monitor := must(session.Monitor(ctx, Database, client.Tables(Animal{})))
	animals := must(client.NewCache[Animal](monitor))

	z.stop()
	check(z.db.Update(func(txn *ovsdb.Txn) error {
		_, err := txn.Insert("Animal", ovsdb.Values{"name": ovsdb.Of("okapi")})
		return err
	}))
	z.start()

	<-monitor.Ready()
	for _, change := range must(animals.Changes(monitor.Take())) {
		fmt.Println(change.Old == nil, change.New.Name)
	}
	// Output: true okapi
}

// Generated models are written, found through an index, and changed.
func ExampleCache() {
	z, ctx := openZoo(), context.Background()
	defer z.stop()
	session := must(client.Connect(ctx, client.Config{Dial: z.dial}))
	defer session.Close()
	monitor := must(session.Monitor(ctx, Database, client.Tables(Animal{}, Pen{})))
	byKeeper := must(must(client.NewCache[Animal](monitor)).Index("external_ids:keeper"))
	penOf := must(must(client.NewCache[Pen](monitor)).Index(PenColumnAnimals))

	okapi := Animal{UUID: ovsdb.NewUUID(), Name: "okapi", Diet: []string{"leaves"}, ExternalIDs: map[string]string{"keeper": "night shift"}}
	pen := Pen{Number: 4, Animals: []ovsdb.UUID{okapi.UUID}, FeedingTimes: map[int64]float64{9: 2.5}}
	must(session.Transact(ctx, Database, client.Create(okapi), client.Create(pen)))
	okapi.Weight = new(int64(250))
	must(session.Transact(ctx, Database, must(client.Save(okapi, AnimalColumnWeight))))

	for _, animal := range must(byKeeper("night shift")) {
		pen := must(penOf(animal.UUID))[0]
		fmt.Println(animal.Name, animal.Diet, *animal.Weight, pen.Number, pen.FeedingTimes)
	}
	// Output: okapi [leaves] 250 4 map[9:2.5]
}

// A misspelt column, or one of another type, is an error.
func ExampleGet() {
	z, ctx := openZoo(), context.Background()
	defer z.stop()
	c := client.New(must(z.dial(ctx)))
	defer c.Close()
	row := must(c.Transact(ctx, Database, client.Create(Animal{Name: "okapi"}), client.Select("Animal")))[1].Rows[0]
	fmt.Println(must(client.Get[string](row, "name")))
	_, err := client.Get[string](row, "nme")
	fmt.Println(err)
	_, err = client.Get[string](row, "weight")
	fmt.Println(err)
	// Output:
	// okapi
	// "nme" is not a column of Animal; the nearest is "name"
	// column weight of Animal needs the type *int64, not string
}
