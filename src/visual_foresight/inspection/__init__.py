"""What is normal for a robot's camera, learnt from its videos with no policy, and the faults that depart from it."""
