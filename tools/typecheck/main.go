// Typecheck fails if the given packages, or any that they import, would not
// compile for GOOS and GOARCH.
//
// It reads the source and generates no code. A cross-build would find the same
// errors, but takes minutes while Go's cache is empty.
package main

import (
	"log"
	"os"
	"runtime/debug"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	// Nearly all that is allocated stays in use.
	debug.SetGCPercent(400)

	// With NeedDeps, imports too come from source and not from the compiler.
	mode := packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes
	loaded, err := packages.Load(&packages.Config{Mode: mode}, os.Args[1:]...)
	switch {
	case err != nil:
		log.Fatal(err)
	case len(loaded) == 0:
		log.Fatalf("no package matches %q", os.Args[1:])
	case packages.PrintErrors(loaded) > 0:
		log.Fatalf("%q would not compile for %s/%s", os.Args[1:], os.Getenv("GOOS"), os.Getenv("GOARCH"))
	}
}
