package verify_test

import (
	"context"
	"fmt"
	"os"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/verify"
)

// Check that an archive still holds all that it held when a receipt was taken.
func ExampleCheck() {
	text, err := os.ReadFile("testdata/v1/receipt")
	if err != nil {
		panic(err)
	}
	receipt, err := verify.ParseReceipt(text)
	if err != nil {
		panic(err)
	}
	cfg := consumer.Config{ArchiveDir: "testdata/v1/archive"}
	result, err := verify.Check(context.Background(), cfg, verify.Options{Receipts: []*verify.Receipt{receipt}})
	if err != nil {
		panic(err) // the check could not finish
	}
	fmt.Println("OK:", result.OK)
	for _, finding := range append(result.Violations, result.Notes...) {
		fmt.Println(finding)
	}
	// Output:
	// OK: true
	// unsigned: no public key was given, so accidents are detected and forgery is not
}
