from maxentdsl.cli import main

raise SystemExit(main())
