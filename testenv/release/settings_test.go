package release_test

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/testenv/cli"
)

var (
	verbLine = regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`)
	// The groups are the short name, the name, and the placeholder of a flag that takes a value.
	flagLine = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z-]+)(?: (\S+))?  `)
	// anyFlagLine is looser, and shows that flagLine has missed none.
	anyFlagLine = regexp.MustCompile(`(?m)^ +-`)
)

// flagValues are valid values by placeholder. Any text will do for the others.
var flagValues = map[string]string{
	"DURATION": "1s", "duration": "1s", "N": "2", "NUMBER": "2", "TIME": "2026-01-01", "STORE": "kafka", "LEVEL": "info",
	"FORMAT": "json", "COLUMN=HEADER": "edit_num=No", "HOST:PORT,...": "127.0.0.1:0", "ADDR": "127.0.0.1:0",
	"ORDER": "dmy", "MARK": "point", "NAME": "UTC",
}

// flagsIn returns a command line that gives every flag in a help text but --help.
func flagsIn(t *testing.T, help string) (args []string) {
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		short, name, placeholder := m[1], m[2], m[3]
		value := cmp.Or(flagValues[placeholder], "text")
		if name == "--config" {
			value = cli.File(t, "empty.yaml", "")
		}
		for _, spelling := range []string{short, name} {
			switch {
			case spelling == "" || name == "--help":
			case placeholder == "":
				args = append(args, spelling)
			default:
				args = append(args, spelling+"="+value)
			}
		}
	}
	return args
}

func TestEveryReleasedFlagOfEveryVerbIsAccepted(t *testing.T) {
	t.Parallel()
	old := released(t, "auditfeed")
	_, list, _ := strings.Cut(cli.RunBinary(t, old, 0, "--help").Stdout, "Available Commands:")
	verbs := verbLine.FindAllStringSubmatch(list, -1)
	if len(verbs) == 0 {
		t.Fatalf("found no verbs in:\n%s", list)
	}
	for _, m := range verbs {
		verb := m[1]
		help := cli.RunBinary(t, old, 0, verb, "--help").Stdout
		flags := flagsIn(t, help)
		if want := len(anyFlagLine.FindAllString(help, -1)) - 1; want < 1 || len(flags) < want {
			t.Fatalf("found only the flags %q in:\n%s", flags, help)
		}
		// With --help the flags are parsed and the verb does not run. The two verbs that
		// connect to nothing do run, which also takes the common flags through validation.
		if verb != "schema" && verb != "version" {
			flags = slices.Insert(flags, 0, "--help")
		}
		cli.RunBinary(t, old, 0, append([]string{verb}, flags...)...)
		cli.Run(t, 0, append([]string{verb}, flags...)...)
		cli.Run(t, 2, slices.Concat([]string{verb}, flags, []string{"--no-such-flag"})...)
	}
	cli.Run(t, 0, "--version")
}

// configTypes are the struct types of the released config package, by name.
type configTypes map[string]*ast.StructType

func parseConfigTypes(t *testing.T) configTypes {
	paths, err := filepath.Glob(released(t, "src/cmd/internal/config/*.go"))
	must(t, err)
	types := configTypes{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		must(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				types[spec.Name.Name], _ = spec.Type.(*ast.StructType)
			}
		}
	}
	return types
}

// keyValues are valid values by key. Any value of the right type will do for the others.
var keyValues = map[string]any{
	"checkpoint": "kafka", "level": "info", "format": "json", "mechanism": "PLAIN",
	"topics":            map[string]string{"edits": "text"},
	"transactional_ids": map[string]string{"edits": "text"},
	"groups":            map[string]string{"publisher": "text"},
}

// sample returns a value of a type with every key in it set, down to shortAt levels
// of keys. From there on it uses short forms where they exist, such as "tls: true".
func (c configTypes) sample(typ ast.Expr, key string, shortAt int) any {
	if value, ok := keyValues[key]; ok {
		return value
	}
	switch typ := typ.(type) {
	case *ast.StarExpr:
		return c.sample(typ.X, key, shortAt)
	case *ast.ArrayType:
		return []any{c.sample(typ.Elt, key, shortAt)}
	case *ast.MapType:
		return map[string]any{"text": c.sample(typ.Value, key, shortAt)}
	case *ast.SelectorExpr:
		return "1s" // time.Duration is the only imported type
	}
	name := typ.(*ast.Ident).Name
	if c[name] == nil {
		return map[string]any{"string": "text", "bool": true, "int": 1}[name]
	}
	keys := map[string]any{}
	for _, field := range c[name].Fields.List {
		tag := reflect.StructTag(strings.Trim(field.Tag.Value, "`"))
		inner := tag.Get("yaml")
		if tag.Get("strict") == "short" && (inner == "" || shortAt <= 0) {
			return c.sample(field.Type, inner, shortAt)
		}
		if inner != "" {
			keys[inner] = c.sample(field.Type, inner, shortAt-1)
		}
	}
	return keys
}

func TestEveryReleasedConfigurationKeyIsAccepted(t *testing.T) {
	t.Parallel()
	old, types := released(t, "auditfeed"), parseConfigTypes(t)
	// The schema verb loads the file, and connects to nothing.
	load := func(binary string, wantCode int, keys map[string]any) {
		t.Helper()
		text, err := json.MarshalIndent(keys, "", "  ") // JSON is YAML
		must(t, err)
		cli.RunBinary(t, binary, wantCode, "schema", "--config", cli.File(t, "auditfeed.yaml", string(text)))
	}
	for _, shortAt := range []int{1, 2, math.MaxInt} {
		// "source" and "sources" take turns, as two sources cannot have one name.
		for _, without := range []string{"source", "sources"} {
			keys := types.sample(ast.NewIdent("Config"), "", shortAt).(map[string]any)
			delete(keys, without)
			load(old, 0, keys)
			load(cli.Binary(t), 0, keys)
		}
	}
	load(cli.Binary(t), 2, map[string]any{"no_such_key": true})
}
