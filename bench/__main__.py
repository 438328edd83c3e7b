from mlpcore.bench.cli import main

raise SystemExit(main())
