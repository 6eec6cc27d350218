from banditd_sim.cli import main

main()
