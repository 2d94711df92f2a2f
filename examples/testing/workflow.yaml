# A GitHub Actions workflow, for .github/workflows/. It has not been run on a hosted runner.
name: test
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-24.04
    env:
      THOLE_REF: main # Pin a tag or a commit.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with: {repository: tholepin/thole, ref: "${{ env.THOLE_REF }}", path: thole}
      - uses: actions/setup-go@v5
        with: {go-version-file: thole/go.mod, cache-dependency-path: "thole/**/go.sum"}
      - name: Build Thole, and pull the cluster's images
        run: |
          sudo env "PATH=$PATH" make -C thole setup
          make -C thole build bundle
          echo "$PWD/thole/bin" >>"$GITHUB_PATH"
      - name: Create a cluster
        run: sudo thole/bin/thole cluster create ci --workers 0 --private --offline --keep --bundle thole/bin/bundle.tar
      - name: Test
        run: |
          docker build --tag app:dev .
          sudo thole/bin/thole cluster load ci app:dev
          eval "$(thole cluster env ci)"
          kubectl create deployment app --image app:dev
          kubectl rollout status deployment/app --timeout 2m
      - if: failure()
        run: sudo thole/bin/thole cluster logs ci logs
      - if: failure()
        uses: actions/upload-artifact@v4
        with: {name: logs, path: logs}
