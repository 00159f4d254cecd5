package config_test

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
)

func TestTheDocsNameEveryKeyAndFlagAndTheirExampleLoads(t *testing.T) {
	page, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	named := func(name string) {
		if !regexp.MustCompile("[`.]" + name + "`").Match(page) {
			t.Errorf("%s is not documented", name)
		}
	}
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			walk(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				if key := field.Tag.Get("yaml"); key != "" {
					named(key)
					walk(field.Type)
				}
			}
		}
	}
	walk(reflect.TypeFor[config.Config]())
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.NewFlags(set)
	set.VisitAll(func(f *pflag.Flag) { named("--" + f.Name) })

	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	if c, err := load(t, example, nil); err != nil || len(c.Sources) != 2 {
		t.Errorf("the example gives %+v, %v", c, err)
	}
}
