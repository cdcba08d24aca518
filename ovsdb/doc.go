// Package ovsdb is an RFC 7047 database for any schema, kept in Open vSwitch's
// standalone file format. Package server puts it on the network, and package
// client talks to any such server.
//
// Schemas, rows and datums never change once they are visible, so any goroutine
// may keep them for as long as it likes. One lock guards each Database. A
// transaction runs under it, edits the tables in place and is undone if it or
// its write fails; nobody else sees its effects before they are on disk.
// Transactions that wait for the lock together share one write and one fsync.
package ovsdb
