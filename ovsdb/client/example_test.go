package client_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/server"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	text := ovsdb.Base(ovsdb.String)
	schema, err := ovsdb.NewSchema("Zoo", "1.0.0", ovsdb.Table{Name: "Animal", Indexes: [][]string{{"name"}}, Columns: []ovsdb.Column{
		{Name: "name", Type: ovsdb.Scalar(text)},
		{Name: "diet", Type: ovsdb.Set(text)},
		{Name: "labels", Type: ovsdb.Map(text, text)},
	}})
	check(err)
	s := server.New(server.Options{})
	defer s.Close()
	check(s.AddDatabase(ovsdb.New(schema)))
	near, far := net.Pipe() // across processes: s.AddRemote("punix:zoo.sock") and client.Dial(ctx, "unix:zoo.sock", …)
	go func() { _ = s.Serve(far) }()

	ctx, c := context.Background(), client.New(near)
	defer c.Close()
	animals, err := c.Monitor(ctx, "Zoo", map[string]client.Interest{"Animal": {}})
	check(err)
	_, err = c.Transact(ctx, "Zoo",
		client.Insert("Animal", client.Row{"name": "okapi", "labels": client.Map(map[string]string{"pen": "4"})}),
		client.Mutate("Animal", "diet", "insert", client.Set("leaves", "fruit"), client.Where("name", "==", "okapi")))
	check(err)
	for _, change := range animals.Take() {
		fmt.Println(change.New.Text("name"), change.New.Texts("diet"), change.New.TextMap("labels"))
	}
	_, err = c.Transact(ctx, "Zoo", client.Insert("Animal", client.Row{"name": "okapi"}))
	fmt.Println(client.IsTag(err, ovsdb.TagConstraint))
	// Output:
	// okapi [fruit leaves] map[pen:4]
	// true
}
