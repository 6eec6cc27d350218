from banditd.cli import main

main()
