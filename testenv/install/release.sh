# The release that later versions stay compatible with: its source, binary and exported API.
commit=2fbb06b7135165097f032d2970725af0ab685b87
if ! git -C "$here" cat-file -e "$commit^{commit}"; then
  echo "The released commit $commit is not in this checkout. Use a full clone, or run: git fetch --unshallow"
  exit 1
fi
mkdir src
git -C "$here/../.." archive "$commit" | tar -x -C src
go build -C src -buildvcs=false -ldflags='-s -w' -o ../auditfeed ./cmd/auditfeed

GOBIN=$PWD go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
mkdir api
cd src
for folder in $(go list ./... | cut -d/ -f4 | sort -u | grep -vxE 'cmd|examples|internal|testenv'); do
  ../apidiff -m -w "../api/$folder" "$(go list -m)/$folder"
done
