from visual_foresight.cli import main

main()
